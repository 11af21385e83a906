{{/*
`helm upgrade --reuse-values` takes the defaults of the chart that was installed, so a value that an
earlier chart lacked needs its default here too. This gives those values as JSON.
*/}}
{{- define "redis-agent.newerValues" -}}
{{- $values := dict
  "rollout" (dict "replaceStuckPods" true "force" false)
  "placement" (dict "antiAffinity" "preferred")
  "disruptionBudget" (dict "enabled" true "maxUnavailable" 1 "perShard" true "unhealthyPodEvictionPolicy" "AlwaysAllow") }}
{{- range $group, $defaults := $values }}
  {{- range $key, $value := index $.Values $group }}{{ $_ := set $defaults $key $value }}{{ end }}
{{- end }}
{{- toJson $values }}
{{- end }}
