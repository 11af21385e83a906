{{- $budget := (include "redis-agent.newerValues" . | fromJson).disruptionBudget }}
{{- $selectors := dict }}
{{- range $set := include "redis-agent.sets" . | fromJsonArray }}
  {{- $set = $budget.perShard | ternary $set (omit $set "shard") }}
  {{- $_ := set $selectors ($set.shard | default $set.component) (include "redis-agent.selector" (dict "root" $ "set" $set)) }}
{{- end }}
{{- if and $budget.enabled (ne .Values.mode "standalone") }}
{{- range $suffix, $selector := $selectors }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (print (include "redis-agent.name" $) "-" $suffix)) | nindent 2 }}
spec:
  maxUnavailable: {{ int $budget.maxUnavailable }}
  unhealthyPodEvictionPolicy: {{ $budget.unhealthyPodEvictionPolicy }}
  selector: {matchLabels: {{ $selector }}}
{{- end }}
{{- end }}
