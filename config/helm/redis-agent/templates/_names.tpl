{{/* Names, labels and the list of members. Everything else is derived from these. */}}

{{- define "redis-agent.name" -}}
{{ .Values.name | default .Release.Name }}
{{- end }}

{{- define "redis-agent.podDomain" -}}
{{ include "redis-agent.name" . }}-headless.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Where clients write: a Service, or without the role label only the first pod is sure to exist. */}}
{{- define "redis-agent.clientHost" -}}
{{- $name := include "redis-agent.name" . }}
{{- $domain := printf "%s.svc.%s" .Release.Namespace .Values.clusterDomain }}
{{- if ne .Values.mode "replication" }}{{ $name }}.{{ $domain }}
{{- else if include "redis-agent.hasRoleLabel" . }}{{ $name }}-primary.{{ $domain }}
{{- else }}{{ $name }}-0.{{ include "redis-agent.podDomain" . }}
{{- end }}
{{- end }}

{{- define "redis-agent.clientPort" -}}
{{- $hasService := or (ne .Values.mode "replication") (include "redis-agent.hasRoleLabel" .) }}
{{- if $hasService }}{{ int (include "redis-agent.newerValues" . | fromJson).service.port }}{{ else }}6379{{ end }}
{{- end }}

{{- define "redis-agent.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "redis-agent.name" .)) }}
{{- end }}

{{- define "redis-agent.authSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-auth" (include "redis-agent.name" .)) }}
{{- end }}

{{/* These give a word or nothing, for use in an `if`. */}}
{{- define "redis-agent.hasSentinels" -}}
{{ if and (eq .Values.mode "replication") .Values.replication.sentinels (not .Values.replication.lease) }}yes{{ end }}
{{- end }}

{{- define "redis-agent.hasLease" -}}
{{ if and (eq .Values.mode "replication") .Values.replication.lease }}yes{{ end }}
{{- end }}

{{- define "redis-agent.hasRoleLabel" -}}
{{ $wanted := toString .Values.roleLabel -}}
{{ if or (eq $wanted "true") (and (eq $wanted "auto") (eq .Values.mode "replication")) }}yes{{ end }}
{{- end }}

{{- define "redis-agent.looksUpPods" -}}
{{ if and (eq .Values.mode "cluster") (include "redis-agent.newerValues" . | fromJson).cluster.podLookup }}yes{{ end }}
{{- end }}

{{- define "redis-agent.replacesStuckPods" -}}
{{ $isWanted := (include "redis-agent.newerValues" . | fromJson).rollout.replaceStuckPods -}}
{{ if and $isWanted .Values.scale.enabled (ne .Values.mode "standalone") }}yes{{ end }}
{{- end }}

{{- define "redis-agent.hasPodServices" -}}
{{ if has .Values.external.type (list "NodePort" "LoadBalancer") }}yes{{ end }}
{{- end }}

{{/* No version among them: a new chart alone must not restart a pod. */}}
{{- define "redis-agent.labels" -}}
app.kubernetes.io/name: redis-agent
app.kubernetes.io/instance: {{ include "redis-agent.name" . | quote }}
{{- end }}

{{/* An object's metadata. It takes `root` and `name`, and perhaps more `labels` and `annotations`. */}}
{{- define "redis-agent.metadata" -}}
{{- $values := .root.Values -}}
name: {{ .name }}
labels: {{- merge (include "redis-agent.labels" .root | fromYaml) (.labels | default dict) ($values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- with merge dict (.annotations | default dict) ($values.commonAnnotations | default dict) }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the root context and an image, whose first part is a registry if it looks like a host. */}}
{{- define "redis-agent.image" -}}
{{- $image := last . }}
{{- with (include "redis-agent.newerValues" (first .) | fromJson).global.imageRegistry }}
  {{- $image = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $image "") }}
{{- end }}
{{- quote $image }}
{{- end }}

{{- define "redis-agent.serverLabels" -}}
{{ include "redis-agent.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{/*
The StatefulSets, as JSON. Each shard has its own, so that the number of shards and of replicas
can change apart from each other, and a rolling update takes one member of a shard at a time.
*/}}
{{- define "redis-agent.sets" -}}
{{- $name := include "redis-agent.name" . }}
{{- $sets := list }}
{{- if eq .Values.mode "cluster" }}
  {{- range $index := until (int .Values.cluster.shards) }}
    {{- $shard := printf "shard-%d" $index }}
    {{- $sets = append $sets (dict "name" (printf "%s-%s" $name $shard) "component" "server" "shard" $shard "size" (add1 $.Values.cluster.replicas)) }}
  {{- end }}
{{- else }}
  {{- $size := eq .Values.mode "replication" | ternary (add1 .Values.replication.replicas) 1 }}
  {{- $sets = append $sets (dict "name" $name "component" "server" "size" $size) }}
{{- end }}
{{- if include "redis-agent.hasSentinels" . }}
  {{- $sets = append $sets (dict "name" (printf "%s-sentinel" $name) "component" "sentinel" "size" .Values.replication.sentinels) }}
{{- end }}
{{- toJson $sets }}
{{- end }}

{{/* The data pods, as JSON: pod name, entry in `peers`, and the first of its two node ports. */}}
{{- define "redis-agent.members" -}}
{{- $members := list }}
{{- range $index, $set := include "redis-agent.sets" . | fromJsonArray }}
  {{- if eq $set.component "server" }}
    {{- range $ordinal := until (int $set.size) }}
      {{- $pod := printf "%s-%d" $set.name $ordinal }}
      {{- $peer := list $set.shard (printf "%s.%s" $pod (include "redis-agent.podDomain" $)) | compact | join "=" }}
      {{- $nodePort := add $.Values.external.firstNodePort (mul 20 $index) (mul 2 $ordinal) }}
      {{- $members = append $members (dict "pod" $pod "peer" $peer "nodePort" $nodePort) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $members }}
{{- end }}

{{- define "redis-agent.peers" -}}
{{- $peers := list }}
{{- range include "redis-agent.members" . | fromJsonArray }}{{ $peers = append $peers .peer }}{{ end }}
{{- toJson $peers }}
{{- end }}

{{/* What a certificate must cover. The wildcards let it outlast any scaling. */}}
{{- define "redis-agent.certificateNames" -}}
{{- $names := list "localhost" (printf "*.%s" (include "redis-agent.podDomain" .)) }}
{{- range list "" "-primary" "-replicas" "-sentinel" }}
  {{- $service := printf "%s%s" (include "redis-agent.name" $) . }}
  {{- $qualified := printf "%s.%s" $service $.Release.Namespace }}
  {{- $names = concat $names (list $service $qualified (printf "%s.svc" $qualified) (printf "%s.svc.%s" $qualified $.Values.clusterDomain)) }}
{{- end }}
{{- with .Values.external.domain }}{{ $names = append $names (printf "*.%s" .) }}{{ end }}
{{- concat $names .Values.tls.extraNames | toJson }}
{{- end }}

{{- define "redis-agent.certificateAddresses" -}}
{{- concat (list "127.0.0.1") .Values.tls.extraAddresses (values .Values.external.addresses | sortAlpha) | uniq | toJson }}
{{- end }}

{{/* Whether the upgrade that started a stopped release has failed, so that Helm has forgotten it. */}}
{{- define "redis-agent.startHasFailed" -}}
{{- $deployed := lookup "v1" "ConfigMap" .Release.Namespace (include "redis-agent.name" .) }}
{{- with dig "metadata" "annotations" "redis-agent/starting-revision" "" $deployed }}
  {{- $record := lookup "v1" "Secret" $.Release.Namespace (printf "sh.helm.release.v1.%s.v%s" $.Release.Name .) }}
  {{- if eq (dig "metadata" "labels" "status" "" $record) "failed" }}yes{{ end }}
{{- end }}
{{- end }}
