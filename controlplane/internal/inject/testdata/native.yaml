# Nothing says how the shipper starts, so both sidecars become native.
metadata:
  annotations:
    sidecar.istio.io/status: "{}"
    lastcall.dev/workload: main
spec:
  restartPolicy: Never
  initContainers:
    - name: istio-init
      args: [istio-iptables, -d, "15020"]
  containers:
    - name: shipper
      futureField: the shipper's
    - name: main
    - name: istio-proxy
      readinessProbe: {httpGet: {path: /healthz/ready, port: 15021}, periodSeconds: 15, timeoutSeconds: 3}
