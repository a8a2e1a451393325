# Values for Istio's own chart. InstallIstio executes this as a template.
autoscaleEnabled: false
resources:
  requests: {cpu: 10m, memory: 64Mi}
env:
  # A pod asks for Istio's native mode by its annotation.
  ENABLE_NATIVE_SIDECARS: "false"
  # An upstream Envoy lacks the extensions behind these two, and behind telemetry.
  PILOT_ENABLE_METADATA_EXCHANGE: "false"
  PILOT_ENABLE_ALPN_FILTER: "false"
  {{- range $name, $value := . }}
  {{ $name }}: "{{ $value }}"
  {{- end }}
telemetry:
  enabled: false
global:
  hub: localhost/istio
  tag: real
  imagePullPolicy: Never
  defaultPodDisruptionBudget:
    enabled: false
  proxy:
    resources:
      requests: {cpu: 1m, memory: 16Mi}
meshConfig:
  defaultConfig:
    proxyMetadata:
      {{- range $name, $value := . }}
      {{ $name }}: "{{ $value }}"
      {{- end }}
