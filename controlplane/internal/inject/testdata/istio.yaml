# Istio with the user's own skip list, and a field from a later Kubernetes.
metadata:
  annotations:
    sidecar.istio.io/status: "{}"
    traffic.sidecar.istio.io/excludeInboundPorts: "9000"
spec:
  restartPolicy: Never
  futureField: kept
  initContainers:
    - name: istio-init
      args: [istio-iptables, -d, "15090,15021,9000,15020", -x, ""]
  containers:
    - name: main
      futureField: main's
      ports: [{containerPort: 4290}]
    - name: istio-proxy
      futureField: the proxy's
      args: [proxy, --domain, $(POD_NAMESPACE).svc]
      readinessProbe: {httpGet: {path: /healthz/ready, port: 15021}}
      lifecycle: {preStop: {exec: {command: [drain]}}}
      resources:
        requests: {cpu: 100m, memory: 128Mi, ephemeral-storage: 1Gi}
        limits: {memory: 1Gi}
