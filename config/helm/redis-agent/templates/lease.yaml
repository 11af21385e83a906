{{- if include "redis-agent.hasLease" . }}
{{- /* The agents fill it in. It is in the chart so that it goes with the release. */}}
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ include "redis-agent.name" . }}
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
{{- end }}
