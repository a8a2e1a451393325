# Consul answers on the pod's IP. Vault's agent is under a shell. The pod runs as root.
metadata:
  annotations:
    consul.hashicorp.com/connect-inject-status: injected
    lastcall.dev/sidecars: logs
    lastcall.dev/command.logs: /bin/ship --tag $(literal)
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 0}
  containers:
    - name: main
    - name: vault-agent
      command: [/bin/sh, -ec]
      args: [setup && vault agent]
    - name: logs
    - name: consul-dataplane
      ports: [{name: inbound, containerPort: 20000}]
      readinessProbe: {tcpSocket: {port: inbound}}
