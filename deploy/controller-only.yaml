# Generated from the chart by `make generate`. Apply it in place of install.yaml, to run with no webhook.
# To uninstall and keep the signing key: kubectl delete -f controller-only.yaml -l app.kubernetes.io/name=lastcall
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
            - --replace-route=true
            - --exclude-namespaces=lastcall,kube-system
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
