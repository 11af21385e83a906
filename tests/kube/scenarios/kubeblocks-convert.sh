# shellcheck shell=bash
# Under the real KubeBlocks: a stock replication Cluster with `tls: true` converts by the manual, and goes back.

CLUSTER=replication
# shellcheck source=tests/kube/kubeblocks.sh
. "$ROOT/tests/kube/kubeblocks.sh"

make_ca ca
make_certificate first ca DNS:replication-redis-redis
secret redis-tls --from-file=first
set_field() { patch_cluster "[{\"op\": \"add\", \"path\": \"/spec/componentSpecs/$1\", \"value\": $2}]"; }
# A stock addon that knows no TLS takes `tls: true` only on a running Cluster, and goes on in plaintext.
has_tls=$(kubectl get componentdefinitions -l app.kubernetes.io/name=redis -o json | jq 'any(.items[]; .spec.tls)')
stock_cluster replication ".spec.componentSpecs[0].replicas = 3 | .spec.componentSpecs[].tls = $has_tls"
running 6
for index in 0 1; do set_field $index/tls true; done
stock=$(k get cluster replication -o 'jsonpath={.spec.componentSpecs[*].componentDef}')
password=--from-literal=passwords=$(secret_value replication-redis-account-default password)
files=first
$has_tls || files=
start_client "$password" ${files:+--from-file=$files}
start_writer single replication-redis-redis:6379

step "the servers are replaced by hand, the primary last and with its writes paused"
set_field 0/instanceUpdateStrategy '{"type": "OnDelete"}'
advise || true
eventually prints init-agent k get instanceset replication-redis -o yaml
primary=$(with_role primary)
for pod in $(with_role secondary) "$primary"; do
  [[ $pod != "$primary" ]] || equal OK "$(pod_cli "$pod" client pause 120000 write)"
  k delete pod "$pod"
  eventually runs_agent "$pod"
  eventually has_pods 6
done
set_field 0/instanceUpdateStrategy '{"type": "RollingUpdate"}'
follow_check 6
nothing_lost "KubeBlocks, stock replication ${files:+with TLS }converted"

# switch_tls true|false
switch_tls() {
  ops Stop
  eventually has_pods 0
  for index in 0 1; do set_field $index/tls "$1"; done
  if $1; then secret client "$password" --from-file=first; else secret client "$password"; fi
  deliver client
  request Start
  has_started() { advise && has_pods "$1"; }
  eventually has_started "$2"
  running "$2"
}

step "Stop and Start while the last pod is the primary"
eventually agent replication-redis-0 switchover --to replication-redis-2
if [[ -z $files ]]; then switch_tls true 6; else stop_and_start 6; fi
refused 'reset|closed' in_client timeout 10 redis-cli -h replication-redis-redis ping
scale redis 'scaleIn: {replicaChanges: 1}'
running 5
nothing_lost "KubeBlocks, converted replication: Stop, Start with TLS, scale-in"

step "going back, the Sentinels first"
[[ -n $files ]] || switch_tls false 5
set_field 1/componentDef "\"${stock#* }\""
replaced 5
set_field 0/componentDef "\"${stock% *}\""
replaced 5
none_runs_agent
nothing_lost "KubeBlocks, replication back on the stock addon"
