# Generated from the chart by `make generate`. For Kubernetes 1.25 and later.
# To uninstall and keep the signing key: kubectl delete -f install.yaml -l app.kubernetes.io/name=lastcall
---
# This lacks the label that the rest has, so that uninstalling by label keeps the signing key.
apiVersion: v1
kind: Namespace
metadata:
  name: "lastcall"
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: controlplane
  namespace: "lastcall"
  labels:
    app.kubernetes.io/name: lastcall
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: lastcall
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: controlplane
  namespace: "lastcall"
  labels:
    app.kubernetes.io/name: lastcall
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-profiles
  namespace: "lastcall"
  labels:
    app.kubernetes.io/name: lastcall
data:
  profiles.yaml: |
    []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall
  labels:
    app.kubernetes.io/name: lastcall
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [pods/ephemeralcontainers]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zz-lastcall]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall
  labels:
    app.kubernetes.io/name: lastcall
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall}
subjects:
  - kind: ServiceAccount
    name: controlplane
    namespace: "lastcall"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-keys
  namespace: "lastcall"
  labels:
    app.kubernetes.io/name: lastcall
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
  namespace: "lastcall"
  labels:
    app.kubernetes.io/name: lastcall
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-keys}
subjects:
  - kind: ServiceAccount
    name: controlplane
    namespace: "lastcall"
---
apiVersion: v1
kind: Service
metadata:
  name: controlplane
  namespace: "lastcall"
  labels:
    app.kubernetes.io/name: lastcall
spec:
  selector:
    app.kubernetes.io/name: lastcall
  ports:
    - {name: http-metrics, port: 8080, targetPort: http-metrics, appProtocol: http}
    - {name: https-webhook, port: 443, targetPort: https-webhook, appProtocol: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controlplane
  namespace: "lastcall"
  labels:
    app.kubernetes.io/name: lastcall
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      app.kubernetes.io/name: lastcall
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lastcall
      annotations:
        checksum/profiles: 4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945
        config.linkerd.io/skip-inbound-ports: "8443"
        traffic.sidecar.istio.io/excludeInboundPorts: "8443"
    spec:
      serviceAccountName: controlplane
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controlplane
          image: "localhost/lastcall:dev"
          imagePullPolicy: IfNotPresent
          args:
            - --namespace=lastcall
            - --replica-set=controlplane-$(TEMPLATE_HASH)
            - --profiles=/etc/lastcall/profiles.yaml
            - --log-level=info
            - --annotation-route
            - --replace-route=auto
            - --exclude-namespaces=lastcall,kube-system
            - --webhook
            - --inject-pull-policy=IfNotPresent
            - --hold-timeout=2m
            - --certificate-lifetime=8760h
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: TEMPLATE_HASH
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['pod-template-hash']"}
            - name: GOMEMLIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
          ports:
            - {name: http-metrics, containerPort: 8080}
            - {name: https-webhook, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /readyz, port: http-metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http-metrics}
            timeoutSeconds: 5
          resources:
            limits:
              cpu: "1"
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: profiles, mountPath: /etc/lastcall, readOnly: true}
      volumes:
        - name: profiles
          configMap: {name: lastcall-profiles}
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/name: lastcall
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      nodeSelector:
        kubernetes.io/os: linux
---
# Webhooks run in the order of these names, and ours should follow the mesh's.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: zz-lastcall
  labels:
    app.kubernetes.io/name: lastcall
webhooks:
  - name: inject.lastcall.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    failurePolicy: Ignore
    timeoutSeconds: 5
    # caBundle is left out, so that applying this again does not clear it.
    clientConfig:
      service: {name: controlplane, namespace: "lastcall", path: /inject}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        # The API server sets this label itself, so our own pods can always start.
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["lastcall","kube-system"]
        - {key: lastcall.dev/enabled, operator: NotIn, values: ["false", "False"]}
  # This one changes nothing, and keeps nothing out. It warns of annotations that belong on the pod template.
  - name: warn.lastcall.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 1
    clientConfig:
      service: {name: controlplane, namespace: "lastcall", path: /warn}
    rules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
      - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [cronjobs]}
    namespaceSelector:
      matchExpressions:
        # The API server sets this label itself, so our own pods can always start.
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["lastcall","kube-system"]
        - {key: lastcall.dev/enabled, operator: NotIn, values: ["false", "False"]}
