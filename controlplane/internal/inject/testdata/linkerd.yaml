# Linkerd holds the pod itself. Dapr keeps its program in args. The workload is wrapped.
metadata:
  annotations:
    linkerd.io/proxy-version: stable
    dapr.io/sidecar-injected: "true"
    config.linkerd.io/skip-inbound-ports: 22,4291-4295
    lastcall.dev/wrap-workload: "true"
spec:
  restartPolicy: OnFailure
  initContainers:
    - name: linkerd-init
      args: ["--inbound-ports-to-ignore=4190,4191,22,4291-4295", --outbound-ports-to-ignore, "443"]
  containers:
    - name: linkerd-proxy
      lifecycle: {postStart: {exec: {command: [/usr/lib/linkerd/linkerd-await]}}}
    - name: main
      command: [run, $(TASK)]
    - name: daprd
      args: [/daprd, --app-id, job]
