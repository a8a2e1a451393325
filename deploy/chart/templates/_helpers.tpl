{{/* Names are fixed, not derived from the release: a cluster has one Lastcall, and the CLI must find it. */}}

{{- define "lastcall.selector" -}}
app.kubernetes.io/name: lastcall
{{- end }}

{{- define "lastcall.labels" -}}
{{ merge (include "lastcall.selector" . | fromYaml) (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{- define "lastcall.image" -}}
{{ .Values.image.repository }}{{ with .Values.image.digest }}@{{ . }}{{ else }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{/* The ports have a default here too, because `helm upgrade --reuse-values` does not read values.yaml. */}}

{{- define "lastcall.webhookPort" -}}
{{ .Values.webhook.port | default 8443 }}
{{- end }}

{{- define "lastcall.healthPort" -}}
{{ .Values.healthPort | default 8080 }}
{{- end }}

{{- define "lastcall.namespaceSelector" -}}
matchExpressions:
  # The API server sets this label itself, so our own pods can always start.
  - key: kubernetes.io/metadata.name
    operator: NotIn
    values: {{ prepend .Values.webhook.excludeNamespaces .Release.Namespace | uniq | toJson }}
  {{- with .Values.namespaces }}
  - key: kubernetes.io/metadata.name
    operator: In
    values: {{ toJson . }}
  {{- end }}
  - {key: lastcall.dev/enabled, operator: NotIn, values: ["false", "False"]}
  {{- if .Values.optIn }}
  - {key: lastcall.dev/enabled, operator: Exists}
  {{- end }}
{{- end }}

{{/* Each of these is "true" or empty. The replace route may also be "auto". */}}

{{- define "lastcall.annotationRoute" -}}
{{- $asked := toString .Values.annotationRoute.enabled }}
{{- if or (eq $asked "true") (and (eq $asked "auto") .Values.webhook.enabled) }}true{{ end }}
{{- end }}

{{- define "lastcall.replaceRoute" -}}
{{- $asked := toString (dig "enabled" "auto" (.Values.replaceRoute | default dict)) }}
{{- if or (eq $asked "true") (and (eq $asked "auto") .Values.webhook.enabled) }}{{ $asked }}{{ end }}
{{- end }}

{{- define "lastcall.patchesPods" -}}
{{- if not .Values.dryRun }}{{ or (include "lastcall.annotationRoute" .) (include "lastcall.replaceRoute" .) }}{{ end }}
{{- end }}

{{- define "lastcall.certManager" -}}
{{- if and .Values.webhook.enabled .Values.webhook.certManager.enabled }}true{{ end }}
{{- end }}

{{/* This takes a name. With no cluster to ask, as under `helm template`, lookup finds not even kube-system. */}}
{{- define "lastcall.namespaceIsGone" -}}
{{- $namespace := lookup "v1" "Namespace" "" . }}
{{- if and (lookup "v1" "Namespace" "" "kube-system") (ne (dig "status" "phase" "" $namespace) "Active") }}true{{ end }}
{{- end }}

{{- define "lastcall.podRules" -}}
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch{{ if include "lastcall.patchesPods" . }}, patch{{ end }}]
{{- if and (include "lastcall.replaceRoute" .) (not .Values.dryRun) }}
- apiGroups: [""]
  resources: [pods/ephemeralcontainers]
  verbs: [patch]
{{- end }}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
{{- end }}

{{- define "lastcall.subjects" -}}
- kind: ServiceAccount
  name: controlplane
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
