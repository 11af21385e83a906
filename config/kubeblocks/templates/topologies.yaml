{{- $sharding := (.Files.Get "files/definitions.yaml" | fromYaml).sharding }}
{{- if not (include "addon.release" . | fromYaml).shardRemove }}
{{- $_ := unset $sharding "lifecycleActions" }}
{{- end }}
{{- /* KubeBlocks cannot share an account that has a `secretRef`, so each case has a definition. */}}
{{- range $name, $shared := dict "redis-agent" (list "default") "redis-agent-own-secret" list }}
{{- $accounts := list }}
{{- range concat $shared (keys $.Values.accounts | sortAlpha) }}
{{- $accounts = append $accounts (dict "name" . "shared" true) }}
{{- end }}
apiVersion: apps.kubeblocks.io/v1
kind: ShardingDefinition
metadata:
  {{- include "addon.metadata" (list $ $name) | nindent 2 }}
spec:
  {{- toYaml $sharding | nindent 2 }}
  {{- with $accounts }}
  systemAccounts: {{ toJson . }}
  {{- end }}
---
{{- end }}
apiVersion: apps.kubeblocks.io/v1
kind: ClusterDefinition
metadata:
  {{- include "addon.metadata" (list . "redis-agent") | nindent 2 }}
spec:
  topologies:
    - name: standalone
      default: true
      components: [{name: redis, compDef: redis-agent-standalone}]
    # Provisioned at once: each of the two needs the other's names and password.
    - name: replication
      components:
        - {name: redis, compDef: redis-agent-replication}
        - {name: redis-sentinel, compDef: redis-agent-sentinel}
      orders:
        update: [redis-sentinel, redis]
    - name: cluster
      shardings: [{name: shard, shardingDef: redis-agent}]
