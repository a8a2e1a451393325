# The image that holds the controlplane and initd. With the webhook on, every
# namespace that runs Jobs must be able to pull it.
image:
  repository: localhost/lastcall
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# Names of pull Secrets, for the controlplane's own pods.
imagePullSecrets: []

# Every replica is active. Two keep the webhook up through a restart.
replicas: 2

# Act only in these namespaces, with a Role in each. Empty means all.
namespaces: []

# Record what would be done, and change no pod.
dryRun: false

# debug, info, warn or error.
logLevel: info

# Profiles to add, or overrides of the built-in ones. For example:
#   - name: logs
#     containers: [log-shipper]
#     entrypoint: [/bin/ship]
profiles: []

annotationRoute:
  # When a call does not get through, write the token to the pod. This needs
  # `patch pods`. auto follows webhook.enabled.
  enabled: auto

webhook:
  # Inject initd into pods. Turn it off if you swap images instead.
  enabled: true
  # While no replica answers, Ignore admits pods with no initd. Fail holds them back.
  failurePolicy: Ignore
  timeoutSeconds: 5
  # Namespaces that the webhook never sees, beside its own.
  excludeNamespaces: [kube-system]
  # How long a workload waits for its proxy to be ready. Then it starts all the same.
  holdTimeout: 2m
  # Mount initd from the image, with no init container and no copy. The API
  # server, the kubelets and their runtime must all support image volumes.
  imageVolume: false
  # Lifetime of the certificates that the controlplane issues itself.
  certificateLifetime: 8760h
  certManager:
    # Have cert-manager issue the certificate. The controlplane then needs no
    # access to the webhook configuration.
    enabled: false
    # The issuer to use. Empty creates a private CA.
    issuerRef: {}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alertRules: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
  # Labels by which your Prometheus selects the first two.
  labels: {}

# Render the Namespace too, as install.yaml does. Leave this off with Helm:
# uninstalling would delete the namespace, and the signing key in it.
createNamespace: false

# Memory grows with the number of unfinished Job pods; see docs/performance.md.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    cpu: "1"
    memory: 512Mi

podAnnotations: {}
podLabels: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: ""
