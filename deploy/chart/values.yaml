# The image that holds the controlplane and initd. With the webhook on, every
# namespace that runs Jobs must be able to pull it.
image:
  repository: localhost/lastcall
  # Defaults to the chart's appVersion.
  tag: ""
  # A digest such as sha256:... wins over the tag, and pins the exit image too.
  digest: ""
  pullPolicy: IfNotPresent
# Names of pull Secrets, for the controlplane's own pods. If there are any, a pod gets
# initd only if it names one of them, or if webhook.imagePullSecrets is set.
imagePullSecrets: []

# Every replica is active. Two keep the webhook up through a restart.
replicas: 2

# Act only in these namespaces, with a Role in each. Empty means all.
namespaces: []

# Act only in namespaces with the label lastcall.dev/enabled=true.
optIn: false

# Values for the annotations that neither a pod nor its namespace has. For example:
#   grace: 20s
#   wrap-workload: true
defaults: {}

# Whether a sidecar whose entrypoint is not certain may be made native. auto is
# true from Kubernetes 1.32. Set true on 1.29 to 1.31 if no kubelet is older than 1.29.
nativeSidecars: auto

# Record what would be done, and change no pod.
dryRun: false

# debug, info, warn or error.
logLevel: info

# Profiles to add, or overrides of the built-in ones. For example:
#   - name: logs
#     images: [example/log-shipper]
#     entrypoint: [/bin/ship]
# `kubectl lastcall profile IMAGE` prints one.
profiles: []

annotationRoute:
  # When a call does not get through, write the token to the pod. This needs
  # `patch pods`. auto follows webhook.enabled.
  enabled: auto

replaceRoute:
  # End a sidecar that has no initd: by a signal where that is safe, or else by an
  # image that only exits, which loses its log. auto replaces an image only under
  # lastcall.dev/method: replace, and is off with no webhook. true replaces in any
  # pod. This needs `patch` on pods and their ephemeralcontainers.
  enabled: auto

webhook:
  # Inject initd into pods. Turn it off if you swap images instead.
  enabled: true
  # While no replica answers, Ignore admits pods with no initd. Fail holds them back.
  failurePolicy: Ignore
  timeoutSeconds: 5
  # Namespaces that the webhook never sees, and that the replace route leaves alone, beside its own.
  excludeNamespaces: [kube-system]
  # Names of pull Secrets to add to each pod that gets initd. They must be in that pod's namespace.
  imagePullSecrets: []
  # The API server must be able to reach this port of the controlplane's pods.
  port: 8443
  # Run the controlplane on the host network, where the API server cannot reach pod IPs.
  hostNetwork: false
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

# The port of /healthz, /readyz and /metrics. On the host network it must be free on each node.
healthPort: 8080

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alertRules: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
  # Labels by which your Prometheus selects the first two.
  labels: {}

# Add the roles lastcall-reader, which let a team use kubectl lastcall. Nobody is bound to them.
readerRole: false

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

# Labels for every object of the chart, and for its pods.
commonLabels: {}
podAnnotations: {}
podLabels: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Empty prefers one replica on each node. A constraint with no labelSelector gets ours.
topologySpreadConstraints: []
priorityClassName: ""
