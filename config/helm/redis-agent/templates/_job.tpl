{{/* The pod that runs files/scale.sh, for the Jobs and for `helm test`. */}}

{{- define "redis-agent.scaleJobSpec" -}}
{{- $root := .root }}
{{- $values := $root.Values -}}
backoffLimit: {{ .retries }}
activeDeadlineSeconds: {{ int $values.scale.timeoutSeconds }}
template:
  metadata:
    labels: {{- merge (dict "app.kubernetes.io/name" "redis-agent-scale") (include "redis-agent.labels" $root | fromYaml) $values.podLabels ($values.commonLabels | default dict) | toYaml | nindent 6 }}
    {{- with merge dict ($values.scale.podAnnotations | default dict) ($values.commonAnnotations | default dict) }}
    annotations: {{ toJson . }}
    {{- end }}
  {{- /* A Job runs where the servers may, but beside them, and without their extra containers. */}}
  {{- $extra := omit $values.podSpec "containers" "initContainers" "volumes" "topologySpreadConstraints" "affinity" }}
  {{- with dig "affinity" "nodeAffinity" "" $values.podSpec }}{{ $_ := set $extra "affinity" (dict "nodeAffinity" .) }}{{ end }}
  spec: {{- include "redis-agent.overlaid" (list (include "redis-agent.scalePodSpec" . | fromYaml) $extra $values.scale.podSpec) | nindent 4 }}
{{- end }}

{{- define "redis-agent.scalePodSpec" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $secrets := include "redis-agent.secretVolumes" (dict "root" $root "component" "scale") | fromJson }}
{{- $name := include "redis-agent.name" $root }}
{{- $rolls := and (eq .step "join") (include "redis-agent.replacesStuckPods" $root) }}
{{- include "redis-agent.commonPodSpec" $root }}
restartPolicy: Never
{{- if $rolls }}
serviceAccountName: {{ $name }}-rollout
{{- end }}
initContainers:
  - {{ include "redis-agent.installContainer" $root | indent 4 | trim }}
containers:
  - name: scale
    {{- /* `helm test` needs the server's own client. */}}
    image: {{ include "redis-agent.image" (list $root (and (ne .step "test") $values.scale.image | default $values.redis.image)) }}
    command: [sh, -c, {{ $root.Files.Get "files/scale.sh" | toJson }}, scale, {{ .step }}]
    {{- include "redis-agent.commonContainer" $root | nindent 4 }}
    resources: {{ toJson $values.agent.resources }}
    env:
      - {name: WANTED, value: {{ include "redis-agent.peers" $root | fromJsonArray | join " " | quote }}}
      - name: CURRENT
        valueFrom: {configMapKeyRef: {name: {{ $name }}, key: members, optional: true}}
      {{- if $rolls }}
        {{- $sets := list }}
        {{- $templates := "" }}
        {{- range include "redis-agent.sets" $root | fromJsonArray }}
          {{- $sets = append $sets .name }}
          {{- $templates = cat $templates (include "redis-agent.podTemplate" (dict "root" $root "set" .)) }}
        {{- end }}
      - {name: STATEFUL_SETS, value: {{ join " " $sets | quote }}}
      {{- /* It only gives each rolling update a Job of its own. */}}
      - {name: TEMPLATES, value: {{ sha256sum $templates | trunc 16 | quote }}}
      {{- else if and (eq .step "leave") (not $values.stopped) (not (include "redis-agent.newerValues" $root | fromJson).rollout.force) }}
      - {name: WANTED_TEMPLATE, value: {{ include "redis-agent.templateDigest" $root | quote }}}
      - name: CURRENT_TEMPLATE
        valueFrom: {configMapKeyRef: {name: {{ $name }}, key: template, optional: true}}
      {{- end }}
      {{- if eq .step "test" }}
      - {name: SERVICE, value: {{ include "redis-agent.clientHost" $root }}}
      - {name: PORT, value: {{ include "redis-agent.clientPort" $root | quote }}}
      - {name: PASSWORD_FILE, value: {{ $values.auth.enabled | ternary (print "/secrets/auth/" $values.auth.passwordKey) "" | quote }}}
      {{- end }}
      - {name: REDIS_AGENT_TOKEN_FILE, value: /secrets/auth/{{ $values.auth.tokenKey }}}
      {{- if $secrets.tls }}
      - {name: REDIS_AGENT_TLS_DIR, value: /secrets/tls}
      {{- end }}
    volumeMounts:
      - {name: agent, mountPath: /agent, readOnly: true}
      {{- range $volume, $_ := $secrets }}
      - {name: {{ $volume }}, mountPath: /secrets/{{ $volume }}, readOnly: true}
      {{- end }}
      {{- if $rolls }}
      - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      {{- end }}
volumes:
  - {name: agent, emptyDir: {}}
  {{- if $rolls }}
  - {{ include "redis-agent.apiAccessVolume" . | indent 4 | trim }}
  {{- end }}
  {{- /* Argo CD runs the hook on the first sync too, before anything exists. */}}
  {{- range $volume, $secret := $secrets }}
  - {{ include "redis-agent.secretVolume" (dict "root" $root "name" $volume "secret" $secret "optional" true) }}
  {{- end }}
{{- end }}
