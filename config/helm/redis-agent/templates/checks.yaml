{{- /* What the schema cannot say. This file renders nothing. */}}
{{- $name := include "redis-agent.name" . }}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$" $name) }}
  {{- fail (printf "%q cannot start the names of pods and Services: set `name` to at most 40 lower-case letters, digits and dashes, beginning with a letter" $name) }}
{{- end }}
{{- if and .Values.tls.existingSecret .Values.tls.issuerRef }}
  {{- fail "set tls.existingSecret or tls.issuerRef, not both" }}
{{- end }}
{{- if and (ne .Values.external.type "none") (ne .Values.mode "cluster") }}
  {{- fail "`external` is for cluster mode, whose clients follow redirects: in this mode set service.type" }}
{{- end }}
{{- if and (eq .Values.mode "replication") (gt (int .Values.replication.minReplicasToWrite) (int .Values.replication.replicas)) }}
  {{- fail "replication.minReplicasToWrite is above replication.replicas, so no write would be accepted" }}
{{- end }}
{{- $newer := include "redis-agent.newerValues" . | fromJson }}
{{- if and $newer.source.url (eq .Values.mode "cluster") }}
  {{- fail "a cluster cannot follow source.url: save an RDB file of each of the source's shards, and list them in restore.url" }}
{{- end }}
{{- if and $newer.source.url $newer.restore.url }}
  {{- fail "set source.url or restore.url, not both" }}
{{- end }}
{{- if and $newer.persistence.existingClaim (ne .Values.mode "standalone") }}
  {{- fail (printf "persistence.existingClaim is one volume, so it needs standalone mode: in a group, name your claim data-%s" (include "redis-agent.members" . | fromJsonArray | first).pod) }}
{{- end }}
{{- if and .Values.stopped (eq $newer.persistence.whenScaled "Delete") }}
  {{- fail "stopped=true scales to zero, which would delete every volume: first upgrade with persistence.whenScaled=Retain" }}
{{- end }}
{{- range list "topology" "peers" "sentinels" "lease" "port" "bus_port" "http_port" "data_dir" "run_dir" "tls_dir" }}
  {{- if hasKey $.Values.agent.settings . }}
    {{- fail (printf "agent.settings.%s cannot be set, because the chart's pods and Services depend on it: remove it, and use the chart's own values" .) }}
  {{- end }}
{{- end }}

{{- $deployed := lookup "v1" "ConfigMap" .Release.Namespace $name }}
{{- with dig "metadata" "annotations" dict $deployed }}
  {{- $mode := get . "redis-agent/mode" }}
  {{- if and $mode (ne (eq $mode "cluster") (eq $.Values.mode "cluster")) }}
    {{- fail (printf "this release holds data in %s mode, which cannot become %s mode: install another release and copy the data" $mode $.Values.mode) }}
  {{- end }}
  {{- if and (eq $.Values.mode "standalone") (contains " " (dig "data" "members" "" $deployed)) }}
    {{- fail "standalone mode keeps only the first pod, which may not be the primary: upgrade with replication.replicas=0 first, then change the mode" }}
  {{- end }}
  {{- $isForced := (include "redis-agent.newerValues" $ | fromJson).rollout.force }}
  {{- if and (eq $mode "standalone") (eq $.Values.mode "replication") (not $isForced) (ne (get . "redis-agent/stopped") "true") }}
    {{- if not $.Values.persistence.enabled }}
      {{- fail "the server restarts to become a primary, and without persistence that loses its data: set rollout.force=true to accept that" }}
    {{- else if not (include "redis-agent.replacesStuckPods" $) }}
      {{- fail (printf "the new pods wait until %s-0 is replaced, which needs scale.enabled and rollout.replaceStuckPods: set them, or set rollout.force=true and delete that pod afterwards" $name) }}
    {{- end }}
  {{- end }}
  {{- if and $.Values.stopped (include "redis-agent.startHasFailed" $) }}
    {{- fail "this would stop every pod: the upgrade that started them failed, so --reuse-values takes stopped=true from the one before. Repeat that upgrade's values, with stopped=false. Once an upgrade has succeeded, you can stop again" }}
  {{- end }}
  {{- $hadLease := contains "\nlease = " (dig "data" "agent.toml" "" $deployed) }}
  {{- $arbiterChanges := and (eq $mode "replication") (ne $hadLease (not (empty (include "redis-agent.hasLease" $)))) }}
  {{- $podsChange := ne (dig "data" "template" "" $deployed) (include "redis-agent.templateDigest" $) }}
  {{- if and $arbiterChanges $podsChange (eq $.Values.mode "replication") (ne (get . "redis-agent/stopped") "true") }}
    {{- fail "pods must not restart while replication.lease changes: first upgrade with everything else, and with roleLabel on, then change only that value" }}
  {{- end }}
  {{- $tlsChanges := and $mode (ne (get . "redis-agent/tls") (toString $.Values.tls.enabled)) }}
  {{- if and $tlsChanges (ne $mode "standalone") (ne (get . "redis-agent/stopped") "true") }}
    {{- fail "members with and without TLS cannot talk to each other: upgrade with stopped=true, wait for the pods to go, then change tls.enabled with stopped=false" }}
  {{- end }}
{{- end }}
