# Generated from the chart by `make generate`. Apply it beside install.yaml or controller-only.yaml on Kubernetes 1.30 and later.
---
# RBAC can only grant `patch pods` whole. This narrows it to our own annotations, and the exit image.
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
    - {name: ours, expression: "['lastcall.dev/stop', 'lastcall.dev/replaced']"}
    # This must be the controlplane's image.
    - {name: image, expression: "'localhost/lastcall:dev'"}
  validations:
    - message: Lastcall may change only the annotations lastcall.dev/stop and lastcall.dev/replaced
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.before.all(key, key in variables.ours || key in variables.after) &&
        variables.after.all(key, key in variables.ours ||
          key in variables.before && variables.before[key] == variables.after[key])
    # These are all the fields of a spec that the API server lets anybody change.
    - message: Lastcall may change only a container's image, to the exit image, in a pod that can finish
      expression: >-
        object.spec == oldObject.spec ||
        object.spec.restartPolicy != 'Always' &&
        object.spec.?initContainers == oldObject.spec.?initContainers &&
        object.spec.?activeDeadlineSeconds == oldObject.spec.?activeDeadlineSeconds &&
        object.spec.?terminationGracePeriodSeconds == oldObject.spec.?terminationGracePeriodSeconds &&
        object.spec.?tolerations == oldObject.spec.?tolerations &&
        object.spec.?schedulingGates == oldObject.spec.?schedulingGates &&
        object.spec.?nodeSelector == oldObject.spec.?nodeSelector &&
        object.spec.?affinity == oldObject.spec.?affinity &&
        object.spec.containers.all(c, c in oldObject.spec.containers || (variables.image.contains('@') ?
          c.image.startsWith(variables.image.split('@')[0] + '@') : c.image == variables.image + '-exit'))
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
