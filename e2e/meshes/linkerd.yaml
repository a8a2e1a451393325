# Values for Linkerd's own chart. InstallLinkerd executes this as a template.
disableHeartBeat: true # it calls Linkerd's makers
installGatewayAPI: true
linkerdVersion: real
controllerImage: localhost/linkerd/controller
imagePullPolicy: Never
proxy:
  image: {name: localhost/linkerd/proxy}
  nativeSidecar: false # a pod asks for Linkerd's native mode by its annotation
proxyInit:
  runAsRoot: true # our image has no file capabilities
identityTrustAnchorsPEM: {{ printf "%q" .Certificate }}
identity:
  issuer:
    tls:
      crtPEM: {{ printf "%q" .Certificate }}
      keyPEM: {{ printf "%q" .Key }}
webhookFailurePolicy: Fail
proxyInjector:
  namespaceSelector:
    matchExpressions: [{key: {{ .Label }}, operator: Exists}]
