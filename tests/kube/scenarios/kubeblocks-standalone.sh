# shellcheck shell=bash
# Under the real KubeBlocks: the addon upgrades and refuses what it must, and a bad value does no harm.

CLUSTER=standalone
# shellcheck source=tests/kube/kubeblocks.sh
. "$ROOT/tests/kube/kubeblocks.sh"
addon() { helm upgrade redis-agent "$ADDON" --namespace kb-system --reuse-values "$@"; }

step "the example runs"
example standalone | k create -f -
running 1
start_client --from-literal="passwords=$(secret_value standalone-redis-account-default password)"
start_writer single standalone-redis-redis:6379

step "the addon upgrades with no restart, and refuses an unsupported release"
before=$(incarnations)
addon --set 'versions.7\.0\.12=localhost/redis-7.0.12:test'
refused 'KubeBlocks 1.0.1 is not supported' addon --set kubeblocksVersion=1.0.1

step "shards are refused with a definition that does not fit their account"
try() { example cluster "$1" | k create --dry-run=server -f -; }
eventually refused 'set shardingDef: redis-agent-own-secret' try 'del(.spec.shardings[0].shardingDef)'
refused 'has no secretRef' try 'del(.spec.shardings[0].template.systemAccounts)'
try 'del(.spec.shardings[0] | .shardingDef, .template.systemAccounts)'

step "a bad value is refused when it is requested, and the next request works"
ends_in Failed Reconfiguring "$(setting redis maxmemory-policy bogus)"
ops Reconfiguring "$(setting redis maxmemory-policy allkeys-lfu)"
eventually all_have maxmemory-policy allkeys-lfu
equal "$before" "$(incarnations)"

step "a new pod starts on the last good config, after a bad value that the schema lets through"
request Reconfiguring "$(setting redis notify-keyspace-events not-flags)"
eventually prints not-flags k get configmap standalone-redis-redis-replication-config -o yaml
k delete pod standalone-redis-0
eventually has_pods 1
eventually prints 'the last good config is used' agent standalone-redis-0 doctor
all_have maxmemory-policy allkeys-lfu
start_prometheus podmonitor-operators.yaml redis-agent-kubeblocks
eventually prints '^RedisRotationFailed:standalone' active_alerts
has_data 'redis_agent_role{role="primary", component="server"} == 1'
nothing_lost "KubeBlocks, standalone, a new pod with a bad config"

step "a running Cluster is deleted"
check_cluster
delete_cluster
