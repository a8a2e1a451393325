{{- if .Values.webhook.enabled }}
# Webhooks run in the order of these names, and ours should follow the mesh's.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: zz-lastcall
  labels: {{- include "lastcall.labels" . | nindent 4 }}
  {{- if .Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/lastcall-webhook
  {{- end }}
webhooks:
  - name: inject.lastcall.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    # caBundle is left out, so that applying this again does not clear it.
    clientConfig:
      service: {name: controlplane, namespace: {{ .Release.Namespace | quote }}, path: /inject}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector: {{- include "lastcall.namespaceSelector" . | nindent 6 }}
    {{- if semverCompare ">=1.28.0-0" .Capabilities.KubeVersion.Version }}
    matchConditions:
      - name: can-finish
        expression: object.spec.restartPolicy != 'Always'
    {{- end }}
  # This one changes nothing, and keeps nothing out. It warns of annotations that belong on the pod template.
  - name: warn.lastcall.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 1
    clientConfig:
      service: {name: controlplane, namespace: {{ .Release.Namespace | quote }}, path: /warn}
    rules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
      - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [cronjobs]}
    namespaceSelector: {{- include "lastcall.namespaceSelector" . | nindent 6 }}
{{- end }}
