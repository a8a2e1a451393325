# A replacement for kustomize, which cannot find an image inside an admission policy by itself.
source:
  kind: Deployment
  name: controlplane
  fieldPath: spec.template.spec.containers.[name=controlplane].image
targets:
  - select: {kind: ValidatingAdmissionPolicy, name: lastcall-stop-annotation-only}
    fieldPaths: ["spec.variables.[name=image].expression"]
    options: {delimiter: "'", index: 1}
