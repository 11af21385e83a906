# shellcheck shell=bash
# Under the real KubeBlocks: the replication example serves only TLS, and no operation loses a write.

CLUSTER=replication
# shellcheck source=tests/kube/kubeblocks.sh
. "$ROOT/tests/kube/kubeblocks.sh"

make_ca ca
make_certificate first ca DNS:replication-redis-redis
secret redis-tls --from-file=first
example replication | k create -f -
running 5
start_client --from-file=first --from-literal="passwords=$(secret_value replication-redis-account-default password)"
start_writer single replication-redis-redis:6379
for pod in $(pods kubeblocks.io/role); do
  refused 'reset|closed' in_client timeout 10 redis-cli -h "$(pod_field "$pod" .status.podIP)" ping
done

step "Switchover, Reconfiguring and Restart"
old=$(with_role primary)
ops Switchover "{switchover: [{componentName: \"redis\", instanceName: \"$old\"}]}"
eventually prints "^$old\$" with_role secondary
ops Reconfiguring "$(setting redis maxmemory-policy allkeys-lfu)"
eventually all_have maxmemory-policy allkeys-lfu
ops Restart '{restart: [{componentName: "redis"}]}'
running 5
nothing_lost "KubeBlocks, replication: Switchover, Reconfiguring, Restart"

step "two more replicas; one goes as the primary, and one is dead"
scale redis 'scaleOut: {replicaChanges: 2}'
running 7
ops Switchover "{switchover: [{componentName: \"redis\", instanceName: \"$(with_role primary)\", candidateName: \"replication-redis-2\"}]}"
kill_for_good replication-redis-3
scale redis 'scaleIn: {replicaChanges: 2}' 'force: true'
running 5
nothing_lost "KubeBlocks, replication: 2 to 4 to 2 members, one of them dead"

step "Stop and Start"
stop_and_start 5
nothing_lost "KubeBlocks, replication: Stop and Start"
equal "" "$(k get events --field-selector reason=FailedPreStopHook -o name)"
delete_cluster
