{{- $sharding := (.Files.Get "files/definitions.yaml" | fromYaml).sharding }}
{{- range keys .Values.accounts | sortAlpha }}
{{- $_ := set $sharding "systemAccounts" (append $sharding.systemAccounts (dict "name" . "shared" true)) }}
{{- end }}
apiVersion: apps.kubeblocks.io/v1
kind: ShardingDefinition
metadata:
  {{- include "addon.metadata" (list . "redis-agent") | nindent 2 }}
spec:
  {{- toYaml $sharding | nindent 2 }}
---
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
