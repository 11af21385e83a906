{{- if include "redis-agent.hasLease" . }}
{{- /* The agents fill it in. It is in the chart so that it goes with the release. */}}
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (include "redis-agent.name" $)) | nindent 2 }}
{{- end }}
