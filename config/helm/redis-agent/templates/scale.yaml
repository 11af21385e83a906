{{- define "redis-agent.scaleJobSpec" -}}
{{- $root := .root }}
{{- $values := $root.Values -}}
backoffLimit: {{ .retries }}
activeDeadlineSeconds: {{ int $values.scale.timeoutSeconds }}
template:
  metadata:
    labels: {{- merge (dict "app.kubernetes.io/name" "redis-agent-scale") (include "redis-agent.labels" $root | fromYaml) $values.podLabels | toYaml | nindent 6 }}
  spec: {{- mergeOverwrite (include "redis-agent.scalePodSpec" . | fromYaml) $values.podSpec | toYaml | nindent 4 }}
{{- end }}

{{- define "redis-agent.scalePodSpec" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $secrets := include "redis-agent.secretVolumes" (dict "root" $root "component" "scale") | fromJson }}
{{- include "redis-agent.commonPodSpec" $root }}
restartPolicy: Never
initContainers:
  - {{ include "redis-agent.installContainer" $root | indent 4 | trim }}
containers:
  - name: scale
    image: {{ $values.scale.image | default $values.redis.image | quote }}
    command: [sh, -c, {{ $root.Files.Get "files/scale.sh" | toJson }}, scale, {{ .step }}]
    {{- include "redis-agent.commonContainer" $root | nindent 4 }}
    resources: {{ toJson $values.agent.resources }}
    env:
      - {name: WANTED, value: {{ include "redis-agent.peers" $root | fromJsonArray | join " " | quote }}}
      - name: CURRENT
        valueFrom: {configMapKeyRef: {name: {{ include "redis-agent.name" $root }}, key: members, optional: true}}
      - {name: REDIS_AGENT_TOKEN_FILE, value: /secrets/auth/{{ $values.auth.tokenKey }}}
      {{- if $secrets.tls }}
      - {name: REDIS_AGENT_TLS_DIR, value: /secrets/tls}
      {{- end }}
    volumeMounts:
      - {name: agent, mountPath: /agent, readOnly: true}
      {{- range $volume, $_ := $secrets }}
      - {name: {{ $volume }}, mountPath: /secrets/{{ $volume }}, readOnly: true}
      {{- end }}
volumes:
  - {name: agent, emptyDir: {}}
  {{- /* Argo CD runs the hook on the first sync too, before anything exists. */}}
  {{- range $volume, $secret := $secrets }}
  - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}, defaultMode: 0440, optional: true}}
  {{- end }}
{{- end }}

{{- if .Values.scale.enabled }}
{{- if ne .Values.mode "standalone" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "redis-agent.name" . }}-leave
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec: {{- include "redis-agent.scaleJobSpec" (dict "root" . "step" "leave" "retries" 0) | nindent 2 }}
{{- end }}
{{- if and (ne .Values.mode "standalone") (not .Values.stopped) }}
{{- /*
No hook, because a member that has left is not ready until it joins, and `--wait` runs the later
hooks only once all are ready. A Job cannot be changed, so its name follows its content.
*/}}
{{- $spec := include "redis-agent.scaleJobSpec" (dict "root" . "step" "join" "retries" 6) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "redis-agent.name" . }}-join-{{ sha256sum $spec | trunc 8 }}
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
spec: {{- $spec | nindent 2 }}
{{- end }}
{{- end }}
