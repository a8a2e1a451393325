# Values for Kueue's own chart. InstallKueue executes this as a template.
fullnameOverride: kueue
controllerManager:
  replicas: 0 # startKueue scales it up
  featureGates:
    - {name: MultiKueue, enabled: false} # it calls other clusters
    - {name: VisibilityOnDemand, enabled: false} # the test node has no aggregation layer
  manager:
    image: {repository: localhost/kueue/kueue, tag: real, pullPolicy: Never}
    resources:
      requests: {cpu: 10m, memory: 64Mi}
  # The test node is often busy.
  livenessProbe: {timeoutSeconds: 10}
  readinessProbe: {initialDelaySeconds: 2, timeoutSeconds: 10}
managerConfig:
  controllerManagerConfigYaml: |
    apiVersion: config.kueue.x-k8s.io/v1beta2
    kind: Configuration
    leaderElection: {leaderElect: false}
    controller:
      groupKindConcurrency: {Pod: 5, Workload.kueue.x-k8s.io: 5}
    clientConnection: {qps: 50, burst: 100}
    integrations:
      frameworks: [pod]
    # The chart gives this selector to the webhooks too.
    managedJobsNamespaceSelector:
      matchExpressions: [{key: {{ .Label }}, operator: Exists}]
