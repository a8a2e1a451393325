# Values for Dapr's own chart. InstallDapr executes this as a template.
global:
  registry: localhost/dapr
  tag: real
  imagePullPolicy: Never
  actors: {enabled: false}
  scheduler: {enabled: false}
dapr_rbac:
  secretReader: {enabled: false}
dapr_operator:
  extraEnvVars: &offline
    {{- range $name, $value := . }}
    {{ $name }}: "{{ $value }}"
    {{- end }}
dapr_sentry:
  extraEnvVars: *offline
dapr_sidecar_injector:
  extraEnvVars: *offline
  webhookFailurePolicy: Fail
  objectSelector:
    matchLabels: {e2e.test/dapr: "true"}
