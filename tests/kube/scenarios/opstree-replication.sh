# shellcheck shell=bash
# Under the real OpsTree operator: a RedisReplication loses no write, and heals.

# shellcheck source=tests/kube/opstree.sh
. "$ROOT/tests/kube/opstree.sh"

make_operator_secrets DNS:shop-master,"DNS:$(host '*' shop)"
example replication | k create -f -
pod_count=3
if [[ -n ${WITH_SENTINELS:-} ]]; then
  pod_count=6
  example sentinel | k create -f -
fi
what="OpsTree, replication${WITH_SENTINELS:+ with Sentinels}"
primary() { pods redis-role=master; }
is_whole() {
  has_pods "$pod_count" && prints 'connected_slaves:2' cli shop-master info replication &&
    { [[ -z ${WITH_SENTINELS:-} ]] ||
      prints "^$(pod_field "$(primary)" .status.podIP)"$'\n' cli shop-sentinel -p 26379 sentinel get-master-addr-by-name mymaster; }
}
eventually is_whole
start_writer reconnecting shop-master:6379

step "a rolling update"
roll redisreplication/shop
eventually is_whole
nothing_lost "$what: rolling update"

step "every pod is deleted, while the last to start is the primary"
eventually agent shop-0 switchover --to shop-2
eventually prints '^shop-2$' primary
k delete pods shop-{0,1,2}
eventually is_whole
nothing_lost "$what: every pod deleted"
for pod in shop-{0,1,2}; do agent "$pod" doctor; done

if [[ -n ${WITH_SENTINELS:-} ]]; then
  step "the Sentinels take a new certificate one at a time"
  make_certificate second ca DNS:shop-master
  secret redis-tls --from-file=second
  deliver
  for pod in shop-sentinel-{0,1,2}; do eventually serves second "$(pod_field "$pod" .status.podIP):26379"; done
  for pod in shop-sentinel-{0,1,2}; do k logs --timestamps "$pod"; done | grep -E 'starting the server again|Sentinel ID is' |
    sort | sed -n '/starting the server again/,$p' | awk '{ print } (NR % 2 == 1) != /again/ { bad = 1 } END { exit bad || NR != 6 }'
else
  step "the primary is deleted during the first sync of a new volume"
  eventually agent shop-2 switchover --to shop-0
  eventually prints '^shop-0$' primary
  cli shop-master config set rdb-key-save-delay 1000000
  k delete pvc shop-shop-2 --wait=false
  k delete pod shop-2
  eventually prints 'wait_bgsave|send_bulk' cli shop-master info replication
  # Its last save would be as slow.
  k delete pod shop-0 --grace-period=10
  eventually is_whole
  nothing_lost "$what: primary deleted during a first sync"
fi
