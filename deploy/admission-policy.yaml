# Generated from the chart by `make generate`. Apply it beside install.yaml on Kubernetes 1.30 and later.
---
# RBAC can only grant `patch pods` whole. This narrows it to one annotation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-stop-annotation-only
  labels:
    app.kubernetes.io/name: lastcall
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
    - name: from-the-controlplane
      expression: request.userInfo.username == 'system:serviceaccount:lastcall:controlplane'
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: Lastcall may change only the annotation lastcall.dev/stop
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.before.all(key, key == 'lastcall.dev/stop' || key in variables.after) &&
        variables.after.all(key, key == 'lastcall.dev/stop' ||
          key in variables.before && variables.before[key] == variables.after[key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall-stop-annotation-only
  labels:
    app.kubernetes.io/name: lastcall
spec:
  policyName: lastcall-stop-annotation-only
  validationActions: [Deny]
