apiVersion: v1
kind: ServiceAccount
metadata:
  name: controlplane
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall
  labels: {{- include "lastcall.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    {{- with .Values.namespaces }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [list, watch]
  {{- if not .Values.namespaces }}
  {{- include "lastcall.podRules" . | nindent 2 }}
  {{- end }}
  {{- if and .Values.webhook.enabled (not .Values.webhook.certManager.enabled) }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zz-lastcall]
    verbs: [get, list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall
  labels: {{- include "lastcall.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall}
subjects: {{- include "lastcall.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-keys
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [lastcall-keys]
    verbs: [get, list, watch, create, patch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lastcall-public-keys]
    verbs: [get, create, patch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall-keys
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-keys}
subjects: {{- include "lastcall.subjects" . | nindent 2 }}
{{- range .Values.namespaces }}
{{- if not (include "lastcall.namespaceIsGone" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall
  namespace: {{ quote . }}
  labels: {{- include "lastcall.labels" $ | nindent 4 }}
rules: {{- include "lastcall.podRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall
  namespace: {{ quote . }}
  labels: {{- include "lastcall.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall}
subjects: {{- include "lastcall.subjects" $ | nindent 2 }}
{{- end }}
{{- end }}
