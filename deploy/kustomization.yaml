# The base for kustomize. docs/install.md shows an overlay that moves the image and adds the admission policy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [install.yaml]
