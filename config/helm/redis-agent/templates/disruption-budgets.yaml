{{- if ne .Values.mode "standalone" }}
{{- range include "redis-agent.hasSentinels" . | empty | ternary (list "server") (list "server" "sentinel") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "redis-agent.name" $ }}-{{ . }}
  labels: {{- include "redis-agent.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "redis-agent.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}
