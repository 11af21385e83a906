{{/*
The parts of a pod. Nothing here may depend on the number of members, or scaling would restart
the pods that stay.
*/}}

{{- define "redis-agent.commonPodSpec" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
{{- end }}

{{- define "redis-agent.commonContainer" -}}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "redis-agent.installContainer" -}}
name: install
image: {{ .Values.agent.image | quote }}
args: [install, /agent]
{{ include "redis-agent.commonContainer" . }}
resources: {{ toJson .Values.agent.resources }}
volumeMounts:
  - {name: agent, mountPath: /agent}
{{- end }}

{{- define "redis-agent.secretVolumes" -}}
{{- $values := .root.Values }}
{{- $secrets := dict }}
{{- if $values.tls.enabled }}{{ $_ := set $secrets "tls" (include "redis-agent.tlsSecret" .root) }}{{ end }}
{{- if or $values.auth.enabled (ne $values.mode "standalone") }}{{ $_ := set $secrets "auth" (include "redis-agent.authSecret" .root) }}{{ end }}
{{- if and $values.auth.aclSecret (eq .component "server") }}{{ $_ := set $secrets "acl" $values.auth.aclSecret }}{{ end }}
{{- toJson $secrets }}
{{- end }}

{{/* The server's container and the sidecar must see the same settings and the same files. */}}
{{- define "redis-agent.sharedMounts" -}}
- {name: data, mountPath: /data}
- {name: run, mountPath: /run/redis-agent}
- {name: config, mountPath: /etc/redis-agent, readOnly: true}
{{- range $volume, $_ := include "redis-agent.secretVolumes" . | fromJson }}
- {name: {{ $volume }}, mountPath: /secrets/{{ $volume }}, readOnly: true}
{{- end }}
{{- end }}

{{- define "redis-agent.sharedEnv" -}}
{{- $external := .Values.external -}}
- {name: REDIS_AGENT_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
{{- if has $external.type (list "NodePort" "hostNetwork") }}
- {name: REDIS_AGENT_ANNOUNCE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
  {{- if not $external.domain }}
- {name: REDIS_AGENT_ANNOUNCE, value: $(REDIS_AGENT_ANNOUNCE_IP)}
  {{- end }}
{{- end }}
{{- if and (ne $external.type "none") $external.domain }}
- {name: REDIS_AGENT_ANNOUNCE, value: $(REDIS_AGENT_POD_NAME).{{ $external.domain }}}
{{- end }}
{{- end }}

{{- define "redis-agent.podSpec" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- include "redis-agent.commonPodSpec" $root }}
terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
{{- $labelled := and (eq .component "server") (include "redis-agent.hasRoleLabel" $root) }}
{{- if $labelled }}
serviceAccountName: {{ include "redis-agent.name" $root }}
{{- end }}
{{- if eq $values.external.type "hostNetwork" }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {{ toJson $.selector }}}
  {{- end }}
initContainers:
  - {{ include "redis-agent.installContainer" $root | indent 4 | trim }}
  {{- if eq .component "server" }}
  {{- /* It has no probe: a startup probe would let a broken sidecar hold the server back. */}}
  - name: agent
    restartPolicy: Always
    image: {{ $values.agent.image | quote }}
    args: [serve]
    {{- include "redis-agent.commonContainer" $root | nindent 4 }}
    resources: {{ toJson $values.agent.resources }}
    env: {{- include "redis-agent.sharedEnv" $root | nindent 6 }}
    volumeMounts:
      {{- include "redis-agent.sharedMounts" . | nindent 6 }}
      {{- if $labelled }}
      - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      {{- end }}
  {{- end }}
containers:
  - name: redis
    image: {{ $values.redis.image | quote }}
    {{- include "redis-agent.commonContainer" $root | nindent 4 }}
    {{- if eq .component "sentinel" }}
    {{- /* A Redis Sentinel takes a new certificate only by restarting, which `run` does. */}}
    command: [/agent/redis-agent, run]
    resources: {{ toJson $values.replication.sentinelResources }}
    {{- else }}
    command: [/agent/redis-agent, launch]
    resources: {{ toJson $values.redis.resources }}
    lifecycle: {preStop: {exec: {command: [/agent/redis-agent, drain, --stop]}}}
    {{- end }}
    ports:
      {{- if eq .component "sentinel" }}
      - {name: sentinel, containerPort: 26379}
      {{- else }}
      - {name: redis, containerPort: 6379}
      {{- end }}
      {{- if eq $values.mode "cluster" }}
      - {name: bus, containerPort: 16379}
      {{- end }}
      - {name: agent, containerPort: 9121}
    livenessProbe: {{ merge (dict "exec" (dict "command" (list "/agent/redis-agent" "probe" "live"))) $values.livenessProbe | toJson }}
    readinessProbe: {{ merge (dict "httpGet" (dict "path" "/readyz" "port" "agent")) $values.readinessProbe | toJson }}
    env: {{- include "redis-agent.sharedEnv" $root | nindent 6 }}
    volumeMounts:
      - {name: agent, mountPath: /agent, readOnly: true}
      {{- include "redis-agent.sharedMounts" . | nindent 6 }}
volumes:
  - {name: agent, emptyDir: {}}
  - {name: run, emptyDir: {medium: Memory}}
  - {name: config, configMap: {name: {{ include "redis-agent.name" $root }}{{ if eq .component "sentinel" }}-sentinel{{ end }}}}
  {{- if not $values.persistence.enabled }}
  - {name: data, emptyDir: {}}
  {{- end }}
  {{- range $volume, $secret := include "redis-agent.secretVolumes" . | fromJson }}
  - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}, defaultMode: 0440}}
  {{- end }}
  {{- if $labelled }}
  {{- /* Spelled out so that only the sidecar holds the token, and the server never does. */}}
  - name: api-access
    projected:
      sources:
        - serviceAccountToken: {path: token}
        - configMap: {name: kube-root-ca.crt}
        - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
  {{- end }}
{{- end }}
