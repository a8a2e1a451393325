{{- if and (include "lastcall.patchesPods" .) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
# RBAC can only grant `patch pods` whole. This narrows it to our own annotations, our own ephemeral
# containers, and the exit image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-stop-annotation-only
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/ephemeralcontainers]}
  matchConditions:
    - name: from-the-controlplane
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:controlplane'
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
    - {name: ours, expression: "['lastcall.dev/stop', 'lastcall.dev/replaced']"}
    # Kyverno rewrites its own annotation when it verifies a new image.
    - name: ofAVerifier
      expression: "object.spec == oldObject.spec ? [] : ['kyverno.io/verify-images', 'kyverno.io/verify-images-scoped']"
    {{- if include "lastcall.replaceRoute" . }}
    # This must be the controlplane's image.
    - {name: image, expression: {{ include "lastcall.image" . | squote | quote }}}
    - name: repository
      expression: >-
        variables.image.substring(0, size(variables.image) - size(variables.image.find('(:[^:/@]+)?(@.+)?$')))
    # A verifier may pin either image to its digest, with or without the tag.
    - name: pinned
      expression: "[variables.repository + '@', variables.image.split('@')[0] + '@', variables.image + '-exit@']"
    - name: added
      expression: >-
        object.spec.?ephemeralContainers.orValue([]).filter(e,
          !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == e.name))
    - {name: signals, expression: "variables.added.filter(e, has(e.targetContainerName))"}
    - {name: rehearsals, expression: "variables.added.filter(e, !has(e.targetContainerName))"}
    {{- end }}
  validations:
    - message: Lastcall may change only the annotations lastcall.dev/stop and lastcall.dev/replaced
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.before.all(key, key in variables.ours + variables.ofAVerifier || key in variables.after) &&
        variables.after.all(key, key in variables.ours + variables.ofAVerifier ||
          key in variables.before && variables.before[key] == variables.after[key])
    {{- if include "lastcall.replaceRoute" . }}
    # These are all the fields of a spec that the API server lets anybody change.
    - message: Lastcall may change only a container's image, to the exit image, and only a pod that can finish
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
        object.spec.containers.all(c, c in oldObject.spec.containers ||
          c.image == variables.image + '-exit' || variables.pinned.exists(start, c.image.startsWith(start)))
    - message: Lastcall may add only ephemeral containers of its own two images, to which nobody can attach
      expression: >-
        variables.added.all(e, e.name.startsWith('lastcall-') && !e.?stdin.orValue(false) && !e.?tty.orValue(false) &&
          (e.image == variables.image + (has(e.targetContainerName) ? '' : '-exit') ||
            variables.pinned.exists(start, e.image.startsWith(start))))
    # The container's ID matters where the pod shares the node's processes.
    - message: Lastcall's signal must be `initd rescue`, for a container of that pod, with any quit URL on the pod's own loopback
      expression: >-
        variables.signals.all(e, !has(e.args) && size(e.?command.orValue([])) >= 3 &&
          e.command[0] == '/initd' && e.command[1] == 'rescue' &&
          oldObject.status.containerStatuses.exists(s, s.name == e.targetContainerName &&
            e.command[2] == '--container-id=' + s.containerID.split('://')[1]) &&
          e.command.all(word, word in [e.command[0], e.command[1], e.command[2]] ||
            word.matches('^--(signal-group|stop-signal=[A-Z0-9]+)$') || !object.spec.?hostNetwork.orValue(false) &&
            word.matches(r'^--quit-url=https?://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?(/[^$]*)?$')))
    - message: Lastcall's signal may have no variable, no mount, no user but its target's, and no capability but KILL
      expression: >-
        variables.signals.all(e, !has(e.env) && !has(e.envFrom) && !has(e.volumeMounts) && !has(e.volumeDevices) &&
          has(e.securityContext) && [e.securityContext].all(s,
            !s.?privileged.orValue(false) && !s.?allowPrivilegeEscalation.orValue(true) &&
            s.?capabilities.?drop.orValue([]) == ['ALL'] && s.capabilities.?add.orValue([]).all(name, name == 'KILL') &&
            s.?seccompProfile.?type.orValue('RuntimeDefault') == 'RuntimeDefault' && !has(s.runAsGroup) &&
            !has(s.procMount) && !has(s.seLinuxOptions) && !has(s.appArmorProfile) && !has(s.windowsOptions) &&
            object.spec.containers.exists(c, c.name == e.targetContainerName &&
              c.?securityContext.?runAsUser.or(object.spec.?securityContext.?runAsUser).or(s.?runAsUser) == s.?runAsUser &&
              (s.?runAsNonRoot.orValue(false) ||
                !c.?securityContext.?runAsNonRoot.or(object.spec.?securityContext.?runAsNonRoot).orValue(false)))))
    - message: Lastcall's rehearsal must be a copy of one of the pod's containers
      expression: >-
        variables.rehearsals.all(e, object.spec.containers.exists(c,
          e.?command.orValue([]).filter(word, word != '--lastcall-rehearsal') == c.?command.orValue([]) &&
          e.?args == c.?args && e.?workingDir == c.?workingDir && e.?env == c.?env && e.?envFrom == c.?envFrom &&
          e.?securityContext == c.?securityContext && e.?volumeDevices == c.?volumeDevices &&
          e.?volumeMounts.orValue([]) == c.?volumeMounts.orValue([]).filter(m, !has(m.subPath) && !has(m.subPathExpr))))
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
