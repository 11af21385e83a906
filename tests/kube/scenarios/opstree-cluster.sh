# shellcheck shell=bash
# Under the real OpsTree operator: a TLS cluster at 100m of CPU forms, and returns from a full stop.

# shellcheck source=tests/kube/opstree.sh
. "$ROOT/tests/kube/opstree.sh"

make_operator_secrets DNS:sharded-leader,"DNS:$(host '*' sharded-leader),DNS:$(host '*' sharded-follower)"
example cluster "${SERVER:+.spec.clusterVersion = \"v6\"}" | k create -f -
is_whole() {
  prints '^Ready$' k get rediscluster sharded -o 'jsonpath={.status.state}' && has_pods 6 &&
    prints 'cluster ok' agent sharded-leader-0 status && agent sharded-leader-0 doctor &&
    equal 3 "$(cli sharded-leader cluster nodes | grep -c 'slave .* connected')"
}
eventually is_whole
start_writer cluster sharded-leader:6379

step "every pod is deleted, while the first pod to start is a replica"
eventually prints primary agent sharded-leader-0 role
eventually agent sharded-leader-0 switchover
started=$SECONDS
k delete pods -l "$MEMBERS"
eventually is_whole
nothing_lost "OpsTree, cluster on ${SERVER:-7.0}: back $((SECONDS - started)) s after every pod was deleted"
no_restarts
