# shellcheck shell=bash
# Under the real KubeBlocks: three shards with NodePorts, 100m of CPU and the user's own password.

CLUSTER=cluster
# shellcheck source=tests/kube/kubeblocks.sh
. "$ROOT/tests/kube/kubeblocks.sh"

secret redis-account --from-literal=username=default --from-literal=password=my-own-password
example cluster | k create -f -
running 6
start_client --from-literal=passwords=my-own-password
shards() { k get components -o json | jq -r '.items[].metadata.name | ltrimstr("cluster-")'; }
start_shards_writer

step "3 shards, 4, and 3 again"
scale shard 'shards: 4'
running 8
eventually has_shards 4 8
scale shard 'shards: 3'
running 6
eventually has_shards 3 6
nothing_lost "KubeBlocks, shards: 3 to 4 to 3"

step "Switchover, Reconfiguring and Restart"
shard=$(shards | head -n 1)
old=$(with_role primary "$shard")
ops Switchover "{switchover: [{componentObjectName: \"cluster-$shard\", instanceName: \"$old\"}]}"
eventually prints "^$old\$" with_role secondary "$shard"
ops Reconfiguring "$(setting shard maxmemory-policy allkeys-lfu)"
eventually all_have maxmemory-policy allkeys-lfu
ops Restart '{restart: [{componentName: "shard"}]}'
running 6
nothing_lost "KubeBlocks, shards: Switchover, Reconfiguring, Restart"

step "one more replica in each shard; then back, with one of them dead"
scale shard 'scaleOut: {replicaChanges: 1}'
running 9
kill_for_good "cluster-$shard-2"
scale shard 'scaleIn: {replicaChanges: 1}' 'force: true'
running 6
eventually has_shards 3 6
nothing_lost "KubeBlocks, shards: 2 to 3 to 2 members, one of them dead"

step "Stop and Start, and a stopped Cluster is deleted"
stop_and_start 6
nothing_lost "KubeBlocks, shards: Stop and Start"
ops Stop
k annotate components -l app.kubernetes.io/instance=cluster apps.kubeblocks.io/skip-pre-terminate=true
delete_cluster
