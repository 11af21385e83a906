# shellcheck shell=bash
# Under KubeBlocks 1.2: shards that the first addon made keep their keys and their password.
# It replaces the addon, so it must run alone.

CLUSTER=cluster
# shellcheck source=tests/kube/kubeblocks.sh
. "$ROOT/tests/kube/kubeblocks.sh"
addon() { helm upgrade redis-agent "$1" --namespace kb-system --force-conflicts -f "$ROOT/tests/kube/addon-values.yaml"; }

git -C "$ROOT" archive 7ec242c config/kubeblocks | tar -x
addon config/kubeblocks
example cluster '.spec.shardings[0] |= (del(.shardingDef, .template.systemAccounts, .template.services) |
  .template += {componentDef: "redis-agent-shard-0.1.0", replicas: 1})' | k create -f -
running 3
start_client --from-literal="passwords=$(secret_value cluster-shard-default password)"
start_shards_writer

step "the addon upgrades with no restart, and then the Cluster does"
before=$(incarnations)
addon "$ADDON"
equal "$before" "$(incarnations)"
follow_check 3
scale shard 'shards: 4'
running 4
eventually has_shards 4 4
scale shard 'shards: 3'
running 3
eventually has_shards 3 3
nothing_lost "KubeBlocks, shards of the first addon: upgrade, then 3 to 4 to 3"
