{{- if and (include "lastcall.patchesPods" .) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
# RBAC can only grant `patch pods` whole. This narrows it to our own annotations, and the exit image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-stop-annotation-only
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  matchConditions:
    - name: from-the-controlplane
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:controlplane'
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
    - {name: ours, expression: "['lastcall.dev/stop', 'lastcall.dev/replaced']"}
    {{- if include "lastcall.replaceRoute" . }}
    # This must be the controlplane's image.
    - {name: image, expression: {{ include "lastcall.image" . | squote | quote }}}
    {{- end }}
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
    {{- if include "lastcall.replaceRoute" . }}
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
    {{- else }}
    - message: Lastcall may change only annotations
      expression: object.spec == oldObject.spec
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall-stop-annotation-only
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  policyName: lastcall-stop-annotation-only
  validationActions: [Deny]
{{- end }}
