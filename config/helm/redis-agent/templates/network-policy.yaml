{{- $policy := (include "redis-agent.newerValues" . | fromJson).networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (include "redis-agent.name" $)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "redis-agent.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/instance: {{ include "redis-agent.name" . | quote }}}
            matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [redis-agent, redis-agent-scale]}]
    {{- /* An empty `from` would allow everyone. */}}
    {{- with $policy.clients }}
    - from: {{ toJson . }}
      {{- /* With `external`, the members' own bus traffic arrives from the nodes or the balancers too. */}}
      ports: [{port: 6379}, {port: 26379}{{ if ne $.Values.external.type "none" }}, {port: 16379}{{ end }}]
    {{- end }}
    {{- with $policy.monitoring }}
    - from: {{ toJson . }}
      ports: [{port: 9121}]
    {{- end }}
{{- end }}
