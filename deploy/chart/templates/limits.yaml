{{- /* The schema checks the form of a duration. This checks its size, which would otherwise crash the new replicas. */}}

{{- define "lastcall.checkDuration" }}
{{- $text := regexReplaceAll "[\\s\"']" (lower (toString .value)) "" }}
{{- $seconds := float64 $text }}
{{- if hasSuffix "d" $text }}
{{- $seconds = mulf (trimSuffix "d" $text) 86400 }}
{{- else if regexMatch "[a-z]$" $text }}
{{- $epoch := toDate "2006" "1970" }}
{{- $seconds = divf (sub (mustDateModify $text $epoch).UnixNano $epoch.UnixNano) 1e9 }}
{{- end }}
{{- if or (lt $seconds (float64 .least)) (gt $seconds (float64 .most)) }}
{{- fail (printf "%s is %v, but must be %s" .name .value .rule) }}
{{- end }}
{{- end }}

{{- range $key, $value := .Values.defaults }}
{{- with get (dict "grace" 1 "linger" 24) (trimPrefix "lastcall.dev/" $key) }}
{{- include "lastcall.checkDuration" (dict "name" (print "defaults." $key) "value" $value "least" 0 "most" (mul . 3600) "rule" (printf "at most %dh" .)) }}
{{- end }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- include "lastcall.checkDuration" (dict "name" "webhook.holdTimeout" "value" .Values.webhook.holdTimeout "least" 1e-9 "most" 1e10 "rule" "more than 0") }}
{{- include "lastcall.checkDuration" (dict "name" "webhook.certificateLifetime" "value" .Values.webhook.certificateLifetime "least" 15 "most" 1e10 "rule" "at least 15s") }}
{{- end }}
