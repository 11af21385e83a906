# shellcheck shell=bash
# Under the real KubeBlocks: stock shards with NodePorts convert by the manual, and go back.

CLUSTER=cluster
# shellcheck source=tests/kube/kubeblocks.sh
. "$ROOT/tests/kube/kubeblocks.sh"

secret redis-account --from-literal=username=default --from-literal=password=my-own-password
# A stock addon that shares the account hangs on a secretRef, and one that does not needs it.
account=redis-account filter=.
if prints '"shared":true' kubectl get shardingdefinition redis-cluster -o 'jsonpath={.spec.systemAccounts}' 2>/dev/null; then
  account=cluster-shard-default filter='del(.template.systemAccounts)'
fi
stock_cluster cluster ".spec.shardings[0] |= (.shards = 4 | .template.resources.limits.cpu = \"500m\" | $filter)"
running 8
stock=$(k get cluster cluster -o json | jq -c '.spec.shardings[0] |
  [{path: "shardingDef", value: .shardingDef}, {path: "template/componentDef", value: .template.componentDef}] |
  map({op: "add", path: "/spec/shardings/0/\(.path)", value})')
start_client --from-literal="passwords=$(secret_value $account password)"
# The stock scripts share the slots unevenly.
eventually has_shards 4 8 1
start_shards_writer

step "the conversion"
follow_check 8
nothing_lost "KubeBlocks, stock shards converted"

step "Stop and Start, and 4 shards to 3"
stop_and_start 8
scale shard 'shards: 3'
running 6
eventually has_shards 3 6 1
nothing_lost "KubeBlocks, converted shards: Stop, Start, 4 to 3"

step "going back"
patch_cluster "$stock"
replaced 6
none_runs_agent
nothing_lost "KubeBlocks, shards back on the stock addon"
