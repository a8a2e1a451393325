# The stand-in mesh's injector. InstallMesh executes this as a template.
apiVersion: v1
kind: Namespace
metadata: {name: standin}
---
apiVersion: v1
kind: Secret
metadata: {name: injector, namespace: standin}
data: {tls.crt: "{{ .Certificate }}", tls.key: "{{ .Key }}"}
---
apiVersion: v1
kind: Service
metadata: {name: injector, namespace: standin}
spec:
  selector: {app: injector}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: injector, namespace: standin}
spec:
  selector:
    matchLabels: {app: injector}
  template:
    metadata:
      labels: {app: injector}
      annotations: {lastcall.dev/enabled: "false", certificate: "{{ .Certificate }}"}
    spec:
      containers:
        - name: injector
          image: "{{ .Image }}"
          volumeMounts: [{name: tls, mountPath: /tls}]
      volumes: [{name: tls, secret: {secretName: injector}}]
{{- range $order, $name := .Orders }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: {{ $name }}}
webhooks:
{{- range $.Meshes }}
  - name: {{ . }}.standin.test
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30
    reinvocationPolicy: {{ if eq $order "mesh-last-twice" }}IfNeeded{{ else }}Never{{ end }}
    clientConfig:
      caBundle: "{{ $.Certificate }}"
      service: {name: injector, namespace: standin, path: /{{ . }}}
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
    namespaceSelector:
      matchLabels: {standin/mesh: {{ . }}, standin/order: {{ $order }}}
{{- end }}
{{- end }}
