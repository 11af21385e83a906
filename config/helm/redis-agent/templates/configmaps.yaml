{{- $name := include "redis-agent.name" . }}
{{- $annotations := dict "redis-agent/mode" .Values.mode "redis-agent/tls" (toString .Values.tls.enabled) "redis-agent/stopped" (toString .Values.stopped) }}
{{- $deployed := lookup "v1" "ConfigMap" .Release.Namespace $name }}
{{- $wasStopped := eq (dig "metadata" "annotations" "redis-agent/stopped" "" $deployed) "true" }}
{{- if and (not .Values.stopped) (or $wasStopped (include "redis-agent.startHasFailed" .)) }}
  {{- $_ := set $annotations "redis-agent/starting-revision" (toString .Release.Revision) }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $name "annotations" $annotations) | nindent 2 }}
data:
  agent.toml: |
    {{- include "redis-agent.settings" (dict "root" . "component" "server") | nindent 4 }}
  {{- $lines := list .Values.redis.config }}
  {{- if and (eq .Values.mode "replication") .Values.replication.minReplicasToWrite }}
    {{- $lines = append $lines (printf "min-replicas-to-write %d\n" (int .Values.replication.minReplicasToWrite)) }}
  {{- end }}
  redis.conf: {{ compact $lines | join "\n" | toJson }}
  {{- /* The next upgrade's hook compares these with what it wants. */}}
  template: {{ include "redis-agent.templateDigest" . | quote }}
  members: {{ include "redis-agent.peers" . | fromJsonArray | join " " | quote }}
{{- if include "redis-agent.hasSentinels" . }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (print $name "-sentinel")) | nindent 2 }}
data:
  agent.toml: |
    {{- include "redis-agent.settings" (dict "root" . "component" "sentinel") | nindent 4 }}
  redis.conf: {{ .Values.replication.sentinelConfig | default "" | toJson }}
{{- end }}
