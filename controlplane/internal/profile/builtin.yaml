# Meshes.

- name: linkerd
  containers: [linkerd-proxy]
  knownImages: [linkerd/proxy]
  marks: [linkerd.io/proxy-version]
  entrypoint: [/usr/lib/linkerd/linkerd2-proxy-identity]
  probe: localhost
  readyURL: http://localhost:4191/ready
  termExitCode: 0
  # No quit URL: /shutdown is off by default, and drains as SIGTERM does.
  carriesTraffic: true
  skipPort:
    annotation: config.linkerd.io/skip-inbound-ports
    initContainers: [linkerd-init]
    flag: --inbound-ports-to-ignore
    replacesPluginList: true # up to Linkerd 2.18
  cni:
    validator: linkerd-network-validator
    overlooksNativeIn: '^(stable-2\.(\d|1[0-5])|edge-(1\d|2[0-3]|24\.[1-4]))\.' # before cni-plugin 1.5.0
  noHold: {annotation: config.linkerd.io/proxy-await, value: disabled}

- name: istio
  containers: [istio-proxy]
  knownImages: [istio/proxyv2, istio-release/proxyv2, release/proxyv2, library/auto] # "auto" is for the injector to fill in
  marks: [sidecar.istio.io/status]
  entrypoint: [/usr/local/bin/pilot-agent]
  probe: localhost # the proxy's own calls to the pod's IP are sent back through it
  readyURL: http://localhost:15021/healthz/ready
  quitURL: http://localhost:15020/quitquitquit
  termExitCode: 0
  exitsZeroOnCrash: true # pilot-agent does when Envoy dies
  carriesTraffic: true
  skipPort:
    annotation: traffic.sidecar.istio.io/excludeInboundPorts
    initContainers: [istio-init, istio-validation]
    flag: -d
  cni:
    validator: istio-validation
    overlooksNativeIn: '^1\.(\d|1[0-8])\b'
  noHold: {annotation: proxy.istio.io/config, field: holdApplicationUntilProxyStarts, value: "false"}
  nativeAnnotation: sidecar.istio.io/nativeSidecar

- name: dapr
  containers: [daprd]
  knownImages: [daprio/daprd, dapr/daprd]
  marks: [dapr.io/sidecar-injected]
  commandInArgs: true
  program: daprd
  readyURL: http://localhost:3501/v1.0/healthz/outbound
  probe: ignore # it may wait for the application, which would be waiting for it
  quitURL: http://localhost:3500/v1.0/shutdown
  termExitCode: 0 # unless one of its components fails to close
  nativeAnnotation: dapr.io/enable-native-sidecar

- name: consul
  containers: [consul-dataplane]
  knownImages: [hashicorp/consul-dataplane]
  marks: [consul.hashicorp.com/connect-inject-status]
  entrypoint: [/usr/local/bin/dumb-init, /usr/local/bin/consul-dataplane]
  probe: podIP
  termExitCode: 0 # once it is ready
  carriesTraffic: true
  nativeAnnotation: consul.hashicorp.com/enable-consul-dataplane-as-sidecar
  probesMark: consul.hashicorp.com/transparent-proxy-status

- name: kuma
  containers: [kuma-sidecar]
  knownImages: [kumahq/kuma-dp]
  marks: [kuma.io/sidecar-injected]
  entrypoint: [/usr/bin/kuma-dp]
  probe: localhost
  readyURL: http://localhost:9902/ready
  termExitCode: 0
  carriesTraffic: true
  skipPort:
    annotation: traffic.kuma.io/exclude-inbound-ports
    initContainers: [kuma-init]
    flag: --exclude-inbound-ports

# These three call their proxy by Envoy's name, which other containers have too.
- name: consul-envoy # before Consul 1.0
  markedContainers: [envoy-sidecar]
  marks: [consul.hashicorp.com/connect-inject-status]
  program: envoy
  termExitCode: 0
  carriesTraffic: true
  probesMark: consul.hashicorp.com/transparent-proxy-status

- name: osm-envoy
  markedContainers: [envoy]
  marks: [osm-proxy-uuid]
  program: envoy
  termExitCode: 0
  carriesTraffic: true

- name: app-mesh-envoy
  images: [aws-appmesh-envoy]
  carriesTraffic: true

# These two carry some of the pod's calls, which another sidecar may make while it stops.
- name: azure-workload-identity
  containers: [azwi-proxy] # it has no termExitCode, because it exits 2 before 1.0
  carriesTraffic: true

- name: aws-sigv4-proxy
  containers: [sidecar-aws-sigv4-proxy]
  readyURL: tcp://localhost:8005
  termExitCode: 2
  carriesTraffic: true

# Other sidecars.

- name: vault-agent
  containers: [vault-agent]
  marks: [vault.hashicorp.com/agent-inject-status]
  signalGroup: true # it runs under a shell, which may pass no signal on
  termExitCode: 0

- name: openbao-agent
  containers: [openbao-agent]
  marks: [openbao.org/agent-inject-status]
  signalGroup: true
  termExitCode: 0

- name: cloud-sql-proxy-v1 # ahead of v2, whose container name it may have
  containers: [cloudsql-proxy]
  images: [cloudsql-docker/gce-proxy]
  program: cloud_sql_proxy

- name: cloud-sql-proxy
  containers: [cloud-sql-proxy]
  images: [cloud-sql-connectors/cloud-sql-proxy]
  entrypoint: [/cloud-sql-proxy]
  termExitCode: 143

- name: alloydb-auth-proxy
  containers: [alloydb-auth-proxy]
  images: [alloydb-connectors/alloydb-auth-proxy]
  termExitCode: 143

- name: opentelemetry-collector
  containers: [otc-container]

- name: opentelemetry-go
  containers: [opentelemetry-auto-instrumentation]

- name: telegraf
  containers: [telegraf-istio]
  markedContainers: [telegraf]
  # Any annotation with this prefix brings the sidecar. These are the ones that give it something to do.
  marks:
    - telegraf.influxdata.com/class
    - telegraf.influxdata.com/inputs
    - telegraf.influxdata.com/internal
    - telegraf.influxdata.com/port
    - telegraf.influxdata.com/ports
  program: telegraf # it has no termExitCode, because before 1.26 it exits 1 while an output is down

- name: infisical-agent
  containers: [infisical-agent]

# It can exit by itself, but not while another sidecar runs.
- name: datadog-agent
  containers: [datadog-agent-injected]

- name: jaeger-agent
  containers: [jaeger-agent]

- name: linkerd-debug
  containers: [linkerd-debug]

- name: gke-gcsfuse
  containers: [gke-gcsfuse-sidecar]
  ignore: true # it exits once every other container has, the proxy included

- name: airflow-xcom
  containers: [airflow-xcom-sidecar]
  endedByOwner: true # Airflow reads the task's result from it first

# How their images start. These are profiles of their own, so that a container's name never leads to a guess.

- name: vault-image
  knownImages: [hashicorp/vault, hashicorp/vault-enterprise, library/vault]
  entrypoint: [docker-entrypoint.sh]
  args: [server, -dev]

- name: cloud-sql-proxy-v1-image
  knownImages: [cloudsql-docker/gce-proxy]
  commandInArgs: true
  program: cloud_sql_proxy

- name: alloydb-auth-proxy-image
  knownImages: [alloydb-connectors/alloydb-auth-proxy]
  entrypoint: [/alloydb-auth-proxy]

- name: otelcol-image
  knownImages: [otel/opentelemetry-collector, opentelemetry-collector-releases/opentelemetry-collector]
  entrypoint: [/otelcol]
  args: [--config, /etc/otelcol/config.yaml]

- name: otelcol-contrib-image
  knownImages: [otel/opentelemetry-collector-contrib, opentelemetry-collector-releases/opentelemetry-collector-contrib]
  entrypoint: [/otelcol-contrib]
  args: [--config, /etc/otelcol-contrib/config.yaml]

- name: otelcol-k8s-image
  knownImages: [otel/opentelemetry-collector-k8s, opentelemetry-collector-releases/opentelemetry-collector-k8s]
  entrypoint: [/otelcol-k8s] # only its first versions had a CMD

- name: opentelemetry-go-image
  knownImages: [opentelemetry-go-instrumentation/autoinstrumentation-go]
  commandInArgs: true
  args: [/otel-go-instrumentation]
  termExitCode: 0

- name: azure-workload-identity-image
  knownImages: [workload-identity/proxy]
  entrypoint: [/proxy]

- name: aws-sigv4-proxy-image
  knownImages: [aws-observability/aws-sigv4-proxy]
  entrypoint: [./aws-sigv4-proxy]

- name: jaeger-agent-image
  knownImages: [jaegertracing/jaeger-agent]
  entrypoint: [/go/bin/agent-linux]
  termExitCode: 0

- name: linkerd-debug-image
  knownImages: [linkerd/debug]
  entrypoint: [tshark, -i, any]

# Tools that own pods.

# Tekton ends a sidecar by swapping its image. A command of ours would survive the swap, and fail.
- name: tekton
  leaveAlone: {podSelector: tekton.dev/taskRun}

# Some versions fail a step when any init container exits with an error, as a native sidecar may.
- name: argo-workflows
  notNative: {ownerKinds: [Workflow]}

# A pipeline's container step looks only in spec.containers.
- name: jenkins-agents
  notNative: {podSelector: jenkins=slave}

# Dagster takes a native sidecar's 143 for a failure of the run.
- name: dagster
  notNative: {podSelector: app.kubernetes.io/name=dagster}

# These three look for the work in containers[0] of a live pod.
- name: kuberay
  notReordered: {podSelector: ray.io/is-ray-node}

- name: kubevirt-export
  notReordered: {podSelector: kubevirt.io.virt-export-service}

- name: opentelemetry-operator
  notReordered:
    annotations:
      - instrumentation.opentelemetry.io/inject-apache-httpd
      - instrumentation.opentelemetry.io/inject-dotnet
      - instrumentation.opentelemetry.io/inject-go
      - instrumentation.opentelemetry.io/inject-java
      - instrumentation.opentelemetry.io/inject-nginx
      - instrumentation.opentelemetry.io/inject-nodejs
      - instrumentation.opentelemetry.io/inject-python
      - instrumentation.opentelemetry.io/inject-sdk

# Kueue deletes a single queued pod whose containers have changed. It does not compare those of a group, or of a Job.
- name: kueue
  notReplaced: {podSelector: "kueue.x-k8s.io/managed,!kueue.x-k8s.io/pod-group-name"}

# These two hold their pods' restarts against a limit, even in some pods whose restartPolicy is Never.
- name: kubeflow-training
  notReplaced: {podSelector: training.kubeflow.org/job-name}

- name: volcano
  notReplaced: {podSelector: volcano.sh/job-name}
