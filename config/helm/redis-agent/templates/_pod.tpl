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
image: {{ include "redis-agent.image" (list . .Values.agent.image) }}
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
{{- if eq .component "server" }}
  {{- $newer := include "redis-agent.newerValues" .root | fromJson }}
  {{- range $volume, $secret := dict "acl" $values.auth.aclSecret "backup" $newer.backup.existingSecret
    "identity" $newer.backup.identitySecret "restore" $newer.restore.existingSecret
    "source" $newer.source.existingSecret "source-ca" $newer.source.caSecret }}
    {{- if $secret }}{{ $_ := set $secrets $volume $secret }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $secrets }}
{{- end }}

{{/*
One of those volumes, as JSON. A user's Secret may hold only the password. So that is first mounted
under the two other names too, and the Secret's own keys then replace those that it has.
*/}}
{{- define "redis-agent.secretVolume" -}}
{{- $auth := .root.Values.auth }}
{{- $items := list }}
{{- range without (list $auth.sentinelPasswordKey $auth.tokenKey | uniq) $auth.passwordKey }}
  {{- $items = append $items (dict "key" $auth.passwordKey "path" .) }}
{{- end }}
{{- $secret := .optional | ternary (dict "optional" true) dict }}
{{- if and (eq .name "auth") $auth.existingSecret $items }}
  {{- $fallback := dict "name" .secret "items" $items "optional" true }}
  {{- $sources := list (dict "secret" $fallback) (dict "secret" (set $secret "name" .secret)) }}
  {{- dict "name" .name "projected" (dict "sources" $sources "defaultMode" 0440) | toJson }}
{{- else }}
  {{- dict "name" .name "secret" (merge $secret (dict "secretName" .secret "defaultMode" 0440)) | toJson }}
{{- end }}
{{- end }}

{{/* The server's container and the sidecar must see the same settings and the same files. */}}
{{- define "redis-agent.sharedMounts" -}}
- {name: data, mountPath: /data}
- {name: run, mountPath: /run/redis-agent}
- {name: config, mountPath: /etc/redis-agent, readOnly: true}
{{- range $volume, $_ := include "redis-agent.secretVolumes" . | fromJson }}
- {name: {{ $volume }}, mountPath: /secrets/{{ $volume }}, readOnly: true}
{{- end }}
{{- range eq .component "server" | ternary .root.Values.extraVolumeMounts list }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "redis-agent.sharedEnv" -}}
{{- $external := .root.Values.external -}}
- {name: REDIS_AGENT_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
{{- /* With this, the agent's advice names chart values and kubectl commands. */}}
- {name: REDIS_CHART_RELEASE, value: {{ printf "%s/%s" .root.Release.Namespace .root.Release.Name | quote }}}
- {name: REDIS_AGENT_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- /* From 1.35 Kubernetes copies this label from the node. Where it does not, the zone is empty. */}}
- {name: REDIS_AGENT_ZONE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}}
{{- if has $external.type (list "NodePort" "hostNetwork") }}
- {name: REDIS_AGENT_ANNOUNCE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
  {{- if not $external.domain }}
- {name: REDIS_AGENT_ANNOUNCE, value: $(REDIS_AGENT_ANNOUNCE_IP)}
  {{- end }}
{{- end }}
{{- if and (ne $external.type "none") $external.domain }}
- {name: REDIS_AGENT_ANNOUNCE, value: $(REDIS_AGENT_POD_NAME).{{ $external.domain }}}
{{- end }}
{{- if eq .component "server" }}
  {{- /* These are not in the settings file, which the older agents also read during an upgrade. */}}
  {{- if include "redis-agent.looksUpPods" .root }}
- {name: REDIS_AGENT_POD_LOOKUP, value: "true"}
  {{- end }}
  {{- if and (eq .root.Values.mode "replication") (include "redis-agent.hasRoleLabel" .root) }}
- {name: REDIS_AGENT_PRIMARY_SERVICE, value: "{{ include "redis-agent.clientHost" .root }}:{{ include "redis-agent.clientPort" .root }}"}
  {{- end }}
  {{- $backup := (include "redis-agent.newerValues" .root | fromJson).backup }}
  {{- range $name, $value := dict "AWS_ENDPOINT_URL" $backup.endpoint "AWS_REGION" $backup.region }}
    {{- with $value }}
- {name: {{ $name }}, value: {{ quote . }}}
    {{- end }}
  {{- end }}
  {{- range .root.Values.extraEnv }}
- {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "redis-agent.podSpec" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- include "redis-agent.commonPodSpec" $root }}
terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
{{- $usesApi := and (eq .component "server") (or (include "redis-agent.hasRoleLabel" $root) (include "redis-agent.hasLease" $root) (include "redis-agent.looksUpPods" $root)) }}
{{- if or $usesApi (and (eq .component "server") (include "redis-agent.newerValues" $root | fromJson).serviceAccount.annotations) }}
serviceAccountName: {{ include "redis-agent.name" $root }}
{{- end }}
{{- if eq $values.external.type "hostNetwork" }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{ include "redis-agent.placement" . }}
initContainers:
  - {{ include "redis-agent.installContainer" $root | indent 4 | trim }}
  {{- if eq .component "server" }}
  {{- /* It has no probe: a startup probe would let a broken sidecar hold the server back. */}}
  - name: agent
    restartPolicy: Always
    image: {{ include "redis-agent.image" (list $root $values.agent.image) }}
    args: [serve]
    {{- include "redis-agent.commonContainer" $root | nindent 4 }}
    resources: {{ toJson $values.agent.resources }}
    env: {{- include "redis-agent.sharedEnv" . | nindent 6 }}
    volumeMounts:
      {{- include "redis-agent.sharedMounts" . | nindent 6 }}
      {{- if $usesApi }}
      - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      {{- end }}
  {{- end }}
containers:
  - name: redis
    image: {{ include "redis-agent.image" (list $root $values.redis.image) }}
    {{- include "redis-agent.commonContainer" $root | nindent 4 }}
    {{- /* `maxmemory` follows the limit only at a start, so a resize in place must restart it. */}}
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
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
    env: {{- include "redis-agent.sharedEnv" . | nindent 6 }}
    volumeMounts:
      - {name: agent, mountPath: /agent, readOnly: true}
      {{- include "redis-agent.sharedMounts" . | nindent 6 }}
volumes:
  - {name: agent, emptyDir: {}}
  - {name: run, emptyDir: {medium: Memory}}
  - {name: config, configMap: {name: {{ include "redis-agent.name" $root }}{{ if eq .component "sentinel" }}-sentinel{{ end }}}}
  {{- if not $values.persistence.enabled }}
  - {name: data, emptyDir: {}}
  {{- else if $values.persistence.existingClaim }}
  - {name: data, persistentVolumeClaim: {claimName: {{ quote $values.persistence.existingClaim }}}}
  {{- end }}
  {{- /* A Secret for a store or a source may be deleted later, which must not keep a pod from starting. */}}
  {{- range $volume, $secret := include "redis-agent.secretVolumes" . | fromJson }}
  - {{ include "redis-agent.secretVolume" (dict "root" $root "name" $volume "secret" $secret "optional" (not (has $volume (list "tls" "auth" "acl")))) }}
  {{- end }}
  {{- if $usesApi }}
  - {{ include "redis-agent.apiAccessVolume" . | indent 4 | trim }}
  {{- end }}
{{- end }}

{{/* Spelled out so that only the agent's container holds the token, and the server never does. */}}
{{- define "redis-agent.apiAccessVolume" -}}
name: api-access
projected:
  sources:
    - serviceAccountToken: {path: token}
    - configMap: {name: kube-root-ca.crt}
    - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
{{- end }}

{{/* Takes pod specs, and merges each over those before it. A plain merge would replace their containers and volumes. */}}
{{- define "redis-agent.overlaid" -}}
{{- $spec := first . }}
{{- range compact (rest .) }}
  {{- $extra := deepCopy . }}
  {{- range $key := list "initContainers" "containers" "volumes" }}
    {{- $items := get $spec $key }}
    {{- range $added := get $extra $key | default list }}
      {{- $merged := list }}
      {{- range $items }}
        {{- $same := eq $key "volumes" | ternary (dict) . }}
        {{- $merged = append $merged (eq .name $added.name | ternary (mergeOverwrite (deepCopy $same) $added) .) }}
      {{- end }}
      {{- $isNew := true }}
      {{- range $items }}{{ $isNew = and $isNew (ne .name $added.name) }}{{ end }}
      {{- $items = $isNew | ternary (append $items $added) $merged }}
    {{- end }}
    {{- $_ := set $extra $key $items }}
  {{- end }}
  {{- $spec = mergeOverwrite $spec $extra }}
{{- end }}
{{- toYaml $spec }}
{{- end }}

{{- define "redis-agent.mergedPodSpec" -}}
{{- $values := .root.Values }}
{{- $extras := dict "containers" $values.extraContainers "initContainers" $values.extraInitContainers "volumes" $values.extraVolumes }}
{{- $own := eq .component "server" | ternary (list $values.redis.podSpec $extras) (list $values.replication.sentinelPodSpec) }}
{{- include "redis-agent.overlaid" (concat (list (include "redis-agent.podSpec" . | fromYaml) $values.podSpec) $own) }}
{{- end }}

{{/* The labels that select the pods of one of `redis-agent.sets`, as JSON. */}}
{{- define "redis-agent.selector" -}}
{{- $selector := include "redis-agent.labels" .root | fromYaml | merge (dict "app.kubernetes.io/component" .set.component) }}
{{- with .set.shard }}{{ $_ := set $selector "redis-agent/shard" . }}{{ end }}
{{- toJson $selector }}
{{- end }}

{{- define "redis-agent.podTemplate" -}}
{{- $values := .root.Values }}
{{- $pod := dict "root" .root "component" .set.component "selector" (include "redis-agent.selector" . | fromJson) }}
{{- /* New recipients restart the pods, so that no backup goes out unencrypted once the upgrade has ended. */}}
{{- $recipients := (include "redis-agent.newerValues" .root | fromJson).backup.recipients | join "," }}
{{- if ne .set.component "server" }}{{ $recipients = "" }}{{ end }}
{{- $annotations := dict
  "kubectl.kubernetes.io/default-container" "redis"
  "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "agent,run"
  "redis-agent/settings" (print (include "redis-agent.fixedSettings" $pod) $recipients | sha256sum) -}}
metadata:
  labels: {{- merge (dict) $pod.selector $values.podLabels ($values.commonLabels | default dict) | toYaml | nindent 4 }}
  annotations: {{- mergeOverwrite $annotations ($values.commonAnnotations | default dict) $values.podAnnotations | toYaml | nindent 4 }}
spec: {{- include "redis-agent.mergedPodSpec" $pod | nindent 2 }}
{{- end }}

{{/* Changes whenever an upgrade replaces the data pods. */}}
{{- define "redis-agent.templateDigest" -}}
{{ include "redis-agent.podTemplate" (dict "root" . "set" (include "redis-agent.sets" . | fromJsonArray | first)) | sha256sum | trunc 16 }}
{{- end }}
