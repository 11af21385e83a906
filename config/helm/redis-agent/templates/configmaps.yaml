apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "redis-agent.name" . }}
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
  annotations:
    redis-agent/mode: {{ .Values.mode }}
    redis-agent/tls: {{ quote .Values.tls.enabled }}
    redis-agent/stopped: {{ quote .Values.stopped }}
    {{- $deployed := lookup "v1" "ConfigMap" .Release.Namespace (include "redis-agent.name" .) }}
    {{- $wasStopped := eq (dig "metadata" "annotations" "redis-agent/stopped" "" $deployed) "true" }}
    {{- if and (not .Values.stopped) (or $wasStopped (include "redis-agent.startHasFailed" .)) }}
    redis-agent/starting-revision: {{ quote .Release.Revision }}
    {{- end }}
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
metadata:
  name: {{ include "redis-agent.name" . }}-sentinel
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
data:
  agent.toml: |
    {{- include "redis-agent.settings" (dict "root" . "component" "sentinel") | nindent 4 }}
{{- end }}
