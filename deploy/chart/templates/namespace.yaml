{{- if .Values.createNamespace }}
# This lacks the label that the rest has, so that uninstalling by label keeps the signing key.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  labels:
    pod-security.kubernetes.io/enforce: {{ if .Values.webhook.hostNetwork }}privileged{{ else }}restricted{{ end }}
    {{- with omit (.Values.commonLabels | default dict) "app.kubernetes.io/name" }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
