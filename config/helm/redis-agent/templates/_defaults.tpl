{{/*
`helm upgrade --reuse-values` takes the defaults of the chart that was installed, so a value that an
earlier chart lacked needs its default here too, unless that is empty. This gives those groups as JSON.
*/}}
{{- define "redis-agent.newerValues" -}}
{{- $values := dict
  "rollout" (dict "replaceStuckPods" true "force" false)
  "cluster" (dict "podLookup" true)
  "placement" (dict "antiAffinity" "preferred")
  "disruptionBudget" (dict "enabled" true "maxUnavailable" 1 "perShard" true "unhealthyPodEvictionPolicy" "AlwaysAllow")
  "service" (dict "port" 6379 "sentinelPort" 26379)
  "persistence" (dict "whenDeleted" "Retain" "whenScaled" "Retain")
  "backup" (dict "schedule" "0 3 * * *" "keep" 14)
  "source" (dict "passwordKey" "password")
  "networkPolicy" (dict "clients" (list (dict "podSelector" dict)) "monitoring" (list (dict "namespaceSelector" dict)))
  "dashboard" (dict "labels" (dict "grafana_dashboard" "1"))
  "restore" dict "serviceAccount" dict "podMonitor" dict "prometheusRule" dict "global" dict }}
{{- range $group, $defaults := $values }}
  {{- range $key, $value := index $.Values $group }}{{ $_ := set $defaults $key $value }}{{ end }}
{{- end }}
{{- toJson $values }}
{{- end }}
