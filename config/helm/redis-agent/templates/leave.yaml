{{- if and .Values.scale.enabled (ne .Values.mode "standalone") }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade,pre-rollback" "helm.sh/hook-output-log-policy" "hook-failed"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (print (include "redis-agent.name" $) "-leave") "annotations" $hook) | nindent 2 }}
spec: {{- include "redis-agent.scaleJobSpec" (dict "root" . "step" "leave" "retries" 0) | nindent 2 }}
{{- end }}
