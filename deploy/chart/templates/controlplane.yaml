apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-profiles
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
data:
  profiles.yaml: | {{- toYaml .Values.profiles | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: controlplane
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  selector: {{- include "lastcall.selector" . | nindent 4 }}
  ports:
    - {name: http-metrics, port: 8080, targetPort: http-metrics, appProtocol: http}
    {{- if .Values.webhook.enabled }}
    - {name: https-webhook, port: 443, targetPort: https-webhook, appProtocol: https}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: controlplane
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "lastcall.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controlplane
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lastcall.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.webhook.hostNetwork }}
    {{- /* A new replica cannot share a node with an old one, and there may be no other node. */}}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
    {{- end }}
  selector:
    matchLabels: {{- include "lastcall.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "lastcall.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- /* If we are meshed ourselves, the API server must still reach the webhook. */}}
      {{- $port := include "lastcall.webhookPort" . }}
      {{- $annotations := dict "config.linkerd.io/skip-inbound-ports" $port "traffic.sidecar.istio.io/excludeInboundPorts" $port }}
      {{- $_ := set $annotations "checksum/profiles" (toYaml .Values.profiles | sha256sum) }}
      annotations: {{- mergeOverwrite $annotations .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: controlplane
      {{- if .Values.webhook.hostNetwork }}
      hostNetwork: true
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controlplane
          image: {{ include "lastcall.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --namespace={{ .Release.Namespace }}
            {{- /* The image is named once, so that one override moves the other uses of it too. */}}
            - --replica-set=controlplane-$(TEMPLATE_HASH)
            - --profiles=/etc/lastcall/profiles.yaml
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.namespaces }}
            - --watch-namespaces={{ join "," . }}
            {{- end }}
            {{- if ne (include "lastcall.healthPort" .) "8080" }}
            - --health-address=:{{ include "lastcall.healthPort" . }}
            {{- end }}
            {{- if .Values.optIn }}
            - --opt-in
            {{- end }}
            {{- range $key, $value := .Values.defaults }}
            {{- /* The kubelet would expand a $(VAR). */}}
            - {{ printf "--default=%s=%v" $key $value | replace "$" "$$" | quote }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- if include "lastcall.annotationRoute" . }}
            - --annotation-route
            {{- end }}
            {{- with include "lastcall.replaceRoute" . }}
            - --replace-route={{ . }}
            {{- end }}
            {{- if or .Values.webhook.enabled (include "lastcall.replaceRoute" .) }}
            - --exclude-namespaces={{ prepend .Values.webhook.excludeNamespaces .Release.Namespace | uniq | join "," }}
            {{- end }}
            {{- with .Values.webhook.imagePullSecrets }}
            - --inject-pull-secrets={{ join "," . }}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - --webhook
            - --inject-pull-policy={{ .Values.image.pullPolicy }}
            {{- if has (toString .Values.nativeSidecars) (list "true" "false") }}
            - --native-sidecars={{ .Values.nativeSidecars }}
            {{- end }}
            {{- if ne $port "8443" }}
            - --webhook-address=:{{ $port }}
            {{- end }}
            - --hold-timeout={{ .Values.webhook.holdTimeout }}
            {{- if .Values.webhook.imageVolume }}
            - --image-volume
            {{- end }}
            {{- if .Values.webhook.certManager.enabled }}
            - --certificate-dir=/etc/lastcall-tls
            {{- else }}
            - --certificate-lifetime={{ .Values.webhook.certificateLifetime }}
            {{- end }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: TEMPLATE_HASH
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['pod-template-hash']"}
            - name: GOMEMLIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
          ports:
            - {name: http-metrics, containerPort: {{ include "lastcall.healthPort" . }}}
            {{- if .Values.webhook.enabled }}
            - {name: https-webhook, containerPort: {{ $port }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http-metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http-metrics}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: profiles, mountPath: /etc/lastcall, readOnly: true}
            {{- if include "lastcall.certManager" . }}
            - {name: tls, mountPath: /etc/lastcall-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: profiles
          configMap: {name: lastcall-profiles}
        {{- if include "lastcall.certManager" . }}
        - name: tls
          # Optional, because a replica with no certificate can still stop sidecars.
          secret: {secretName: lastcall-webhook-tls, optional: true}
        {{- end }}
      topologySpreadConstraints:
        {{- $byNode := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- $ours := dict "labelSelector" (dict "matchLabels" (include "lastcall.selector" . | fromYaml)) }}
        {{- range .Values.topologySpreadConstraints | default (list $byNode) }}
        {{- list (hasKey . "labelSelector" | ternary . (merge (deepCopy .) $ours)) | toYaml | nindent 8 }}
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
