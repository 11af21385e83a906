{{- $pod := (include "redis-agent.scaleJobSpec" (dict "root" . "step" "test" "retries" 0) | fromYaml).template }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "redis-agent.name" . }}-test
  labels: {{- toYaml $pod.metadata.labels | nindent 4 }}
  annotations: {{- merge $hook ($pod.metadata.annotations | default dict) | toYaml | nindent 4 }}
spec: {{- toYaml $pod.spec | nindent 2 }}
