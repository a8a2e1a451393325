{{- if include "lastcall.certManager" . }}
{{- if not .Values.webhook.certManager.issuerRef }}
# A CA of its own keeps the caBundle the same when the certificate is renewed.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: lastcall-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: lastcall-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: lastcall-ca
  duration: 87600h
  secretName: lastcall-ca
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: lastcall-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: lastcall-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  ca: {secretName: lastcall-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: lastcall-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  dnsNames: [controlplane.{{ .Release.Namespace }}.svc]
  secretName: lastcall-webhook-tls
  issuerRef: {{ .Values.webhook.certManager.issuerRef | default (dict "name" "lastcall-ca") | toJson }}
{{- end }}
