{{- if .Values.readerRole }}
# What `kubectl lastcall` reads of the installation. None of it is secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [controlplane]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [lastcall-profiles, lastcall-public-keys]
    verbs: [get]
---
# What it reads in a team's namespace. Bind it there with a RoleBinding, which grants only that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-reader
  labels: {{- include "lastcall.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list]
{{- end }}
