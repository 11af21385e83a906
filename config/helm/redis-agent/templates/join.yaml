{{- if and .Values.scale.enabled (ne .Values.mode "standalone") (not .Values.stopped) }}
{{- /*
No hook, because a member that has left is not ready until it joins, and `--wait` runs the later
hooks only once all are ready. A Job cannot be changed, so its name follows its content.
*/}}
{{- $spec := include "redis-agent.scaleJobSpec" (dict "root" . "step" "join" "retries" 6) }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (print (include "redis-agent.name" $) "-join-" (sha256sum $spec | trunc 8))) | nindent 2 }}
spec: {{- $spec | nindent 2 }}
{{- end }}
