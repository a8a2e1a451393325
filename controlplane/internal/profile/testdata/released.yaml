- name: linkerd
  containers: [linkerd-proxy]
  entrypoint: [/usr/lib/linkerd/linkerd2-proxy-identity]
  readyURL: http://localhost:4191/ready
  # No quit URL: /shutdown is off by default, and drains as SIGTERM does.
  carriesTraffic: true
  skipPort:
    annotation: config.linkerd.io/skip-inbound-ports
    initContainers: [linkerd-init]
    flag: --inbound-ports-to-ignore

- name: istio
  containers: [istio-proxy]
  entrypoint: [/usr/local/bin/pilot-agent]
  readyURL: http://localhost:15021/healthz/ready
  quitURL: http://localhost:15020/quitquitquit
  carriesTraffic: true
  skipPort:
    annotation: traffic.sidecar.istio.io/excludeInboundPorts
    initContainers: [istio-init, istio-validation]
    flag: -d

- name: dapr
  containers: [daprd]
  commandInArgs: true
  readyURL: http://localhost:3501/v1.0/healthz/outbound
  probe: ignore # it may wait for the application, which would be waiting for it
  quitURL: http://localhost:3500/v1.0/shutdown

- name: consul
  containers: [consul-dataplane]
  entrypoint: [/usr/local/bin/dumb-init, /usr/local/bin/consul-dataplane]
  probe: podIP
  carriesTraffic: true

- name: kuma
  containers: [kuma-sidecar]
  entrypoint: [/usr/bin/kuma-dp]
  readyURL: http://localhost:9902/ready
  carriesTraffic: true
  skipPort:
    annotation: traffic.kuma.io/exclude-inbound-ports
    initContainers: [kuma-init]
    flag: --exclude-inbound-ports

- name: vault-agent
  containers: [vault-agent]
  signalGroup: true # it runs under a shell that passes no signal on

- name: cloud-sql-proxy
  containers: [cloud-sql-proxy]
  images: [cloud-sql-connectors/cloud-sql-proxy]
  entrypoint: [/cloud-sql-proxy]
  termExitCode: 143
