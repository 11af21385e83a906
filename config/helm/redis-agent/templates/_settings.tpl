{{/* The agent's settings, apart from those that apply without a restart: the members, the Lease and `redis-agent.dataSettings`. */}}
{{- define "redis-agent.fixedSettings" -}}
{{- $values := .root.Values }}
{{- $auth := $values.auth }}
{{- $settings := dict "group" (printf "%s.%s" (include "redis-agent.name" .root) .root.Release.Namespace) }}
{{- $_ := set $settings "drain_timeout" (printf "%ds" (sub $values.terminationGracePeriodSeconds 10)) }}
{{- if $values.tls.enabled }}
  {{- $_ = set $settings "tls_dir" "/secrets/tls" }}
  {{- $_ = set $settings "tls_auth_clients" (include "redis-agent.authClients" .root) }}
{{- end }}
{{- if $auth.enabled }}
  {{- $_ = set $settings "password_file" (printf "/secrets/auth/%s" $auth.passwordKey) }}
  {{- /* It stays under a Lease, so that a change of the arbiter restarts no pod. */}}
  {{- if and (eq $values.mode "replication") $values.replication.sentinels }}
    {{- $_ = set $settings "sentinel_password_file" (printf "/secrets/auth/%s" $auth.sentinelPasswordKey) }}
  {{- end }}
{{- end }}
{{- if eq .component "sentinel" }}
  {{- $_ = set $settings "topology" "sentinel" }}
  {{- if $values.replication.sentinelConfig }}{{ $_ = set $settings "redis_config" "/etc/redis-agent/redis.conf" }}{{ end }}
{{- else }}
  {{- $_ = set $settings "topology" $values.mode }}
  {{- $_ = set $settings "redis_config" "/etc/redis-agent/redis.conf" }}
  {{- if ne $values.mode "standalone" }}{{ $_ = set $settings "token_file" (printf "/secrets/auth/%s" $auth.tokenKey) }}{{ end }}
  {{- if $auth.aclSecret }}{{ $_ = set $settings "acl_file" "/secrets/acl/users.acl" }}{{ end }}
  {{- if include "redis-agent.hasRoleLabel" .root }}{{ $_ = set $settings "role_label" "redis-agent/role" }}{{ end }}
{{- end }}
{{- /* JSON's strings, numbers and lists are TOML too, and toToml would write 70 as 70.0. */}}
{{- range $key, $value := mergeOverwrite $settings $values.agent.settings }}
{{ $key }} = {{ toRawJson $value }}
{{- end }}
{{- end }}

{{- define "redis-agent.settings" -}}
{{- include "redis-agent.fixedSettings" . | trim }}
{{- if ne .root.Values.mode "standalone" }}
peers = {{ include "redis-agent.peers" .root | fromJsonArray | toPrettyJson }}
{{- end }}
{{- if include "redis-agent.hasSentinels" .root }}
sentinels = [
  {{- range until (int .root.Values.replication.sentinels) }}
  "{{ include "redis-agent.name" $.root }}-sentinel-{{ . }}.{{ include "redis-agent.podDomain" $.root }}",
  {{- end }}
]
{{- end }}
{{- if include "redis-agent.hasLease" .root }}
lease = {{ include "redis-agent.name" .root | quote }}
{{- end }}
{{- if eq .component "server" }}{{ include "redis-agent.dataSettings" .root }}{{ end }}
{{- if include "redis-agent.hasPodServices" .root }}
announce_map = {{ include "redis-agent.announcements" .root | fromJsonArray | toPrettyJson }}
{{- end }}
{{- end }}

{{/* Backups, a restore and a source. */}}
{{- define "redis-agent.dataSettings" -}}
{{- $values := include "redis-agent.newerValues" . | fromJson }}
{{- $backup := $values.backup }}
{{- $settings := dict "backup_url" $backup.url "backup_recipients" $backup.recipients "restore_url" $values.restore.url
  "backup_schedule" (and $backup.url $backup.schedule) "backup_keep" (and $backup.url $backup.keep)
  "backup_instance_credentials" $backup.instanceCredentials
  "backup_credentials_dir" (and $backup.existingSecret "/secrets/backup")
  "backup_identity_file" (and $backup.identitySecret "/secrets/identity/identity")
  "restore_credentials_dir" (and $values.restore.existingSecret "/secrets/restore")
  "source" $values.source.url "source_user" $values.source.user
  "source_password_file" (and $values.source.existingSecret (print "/secrets/source/" $values.source.passwordKey))
  "source_tls_ca_file" (and $values.source.caSecret "/secrets/source-ca/ca.crt") }}
{{- range $key, $value := $settings }}
  {{- if and $value (not (hasKey $.Values.agent.settings $key)) }}
{{ $key }} = {{ toRawJson $value }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What each pod announces behind its own Service. A host that is left out comes by variable. */}}
{{- define "redis-agent.announcements" -}}
{{- $external := .Values.external }}
{{- $entries := list }}
{{- range include "redis-agent.members" . | fromJsonArray }}
  {{- $address := get $external.addresses .pod }}
  {{- if eq $external.type "NodePort" }}
    {{- $entries = append $entries (printf "%s=:%d@%d" .pod (int .nodePort) (add1 .nodePort)) }}
  {{- else if $address }}
    {{- $entries = append $entries (printf (contains ":" $address | ternary "%s=[%s]" "%s=%s") .pod $address) }}
  {{- else if not $external.domain }}
    {{- fail (printf "external.addresses has no entry for %s: add its balancer's address, or set external.domain" .pod) }}
  {{- end }}
{{- end }}
{{- toJson $entries }}
{{- end }}

{{/* YAML reads a bare yes or no as a boolean. */}}
{{- define "redis-agent.authClients" -}}
{{ toString .Values.tls.authClients | replace "true" "yes" | replace "false" "no" }}
{{- end }}
