{{/*
Keeps the pods of one StatefulSet apart. Zones use anti-affinity, because a spread constraint makes
the scheduler skip every node that lacks the zone label.
*/}}
{{- define "redis-agent.placement" -}}
{{- $mode := (include "redis-agent.newerValues" .root | fromJson).placement.antiAffinity }}
{{- $node := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" .selector) }}
{{- $zone := dict "topologyKey" "topology.kubernetes.io/zone" "labelSelector" (dict "matchLabels" .selector) }}
{{- $all := dict "matchLabels" (omit .selector "redis-agent/shard") }}
{{- if ne $mode "none" }}
affinity:
  podAntiAffinity:
    {{- if eq $mode "required" }}
    requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $node }}]
    {{- end }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 100, podAffinityTerm: {{ toJson $node }}}
      - {weight: 50, podAffinityTerm: {{ toJson $zone }}}
      {{- if hasKey .selector "redis-agent/shard" }}
      - {weight: 10, podAffinityTerm: {topologyKey: topology.kubernetes.io/zone, labelSelector: {{ toJson $all }}}}
      {{- end }}
{{- /* A cluster's primaries can be spread only over the nodes that have its pods. */}}
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {{ toJson $all }}}
{{- end }}
{{- end }}
