{{- $name := include "redis-agent.name" . }}
{{- $values := include "redis-agent.newerValues" . | fromJson }}
{{- if $values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $name "labels" $values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "redis-agent.labels" . | nindent 6 }}
  podMetricsEndpoints: {{- (.Files.Get "files/podmonitor.yaml" | fromYaml).spec.podMetricsEndpoints | toYaml | nindent 4 }}
{{- end }}

{{- if $values.prometheusRule.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- /* Each release alerts only for its own pods, so that two releases do not repeat each other. */}}
{{- range (first $rules.groups).rules }}
  {{- $_ := set . "expr" (printf "(%s) and on (namespace, installation) up{namespace=%q, installation=%q}" (trim .expr) $.Release.Namespace $name) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $name "labels" $values.prometheusRule.labels) | nindent 2 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}

{{- if $values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (print $name "-dashboard") "labels" $values.dashboard.labels) | nindent 2 }}
data:
  redis-agent.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
