# shellcheck shell=bash
# A TLS release follows a plaintext Redis 6.2 with Sentinels and another password, and takes over.
# shellcheck source=tests/kube/backup.sh
. "$ROOT/tests/kube/backup.sh"
# shellcheck source=tests/kube/manual.sh
. "$ROOT/tests/kube/manual.sh"

step "the old installation: a primary, a replica and three Sentinels, with no agent"
# shellcheck disable=SC2016
tool_pod old redis-6.2.6 'mount("data"; {emptyDir: {}}) | .metadata.labels.app = "old"' sh -c '
  cd /data && address=$(hostname -i) && login="--requirepass old-password --masterauth old-password"
  redis-server $login &
  redis-server $login --port 6380 --dbfilename replica.rdb --replicaof $address 6379 &
  for port in 26379 26380 26381; do
    printf "sentinel %s\n" "monitor old $address 6379 2" "auth-pass old old-password" \
      "down-after-milliseconds old 2000" >$port.conf
    redis-server $port.conf --sentinel --port $port &
  done
  wait'
k expose pod old --name old-redis --port 6379
secret old-redis --from-literal=redis-password=old-password --from-literal=passwords=old-password
tool_pod old-client client 'mount("client"; {secret: {secretName: "old-redis"}}) | mount("ledger"; {emptyDir: {}})' sleep 3600
k wait --for condition=Ready pod/old pod/old-client --timeout "${PATIENCE}s"
CLIENT=old-client start_writer single old-redis:6379

step "the standby follows it, takes no writes, and survives the loss of a pod"
follow move-in.md "Follow the source"
start_client_of_generated cache
prints READONLY cli cache-replicas set early 1
k delete pod cache-0
await_ready
eventually prints 'the source old-redis:6379.* B behind' sidecar cache-0 status

step "cutover"
follow move-in.md "Take over"
eventually prints '^OK$' cli cache set after-the-cutover 1
eventually prints 'read only' k exec old-client -- cat /ledger/single-old-redis:6379.errors
k exec old-client -- cat /ledger/single-old-redis:6379 >acknowledged
has_writes single-old-redis:6379 acknowledged cache
result "          cutover: $(wc -l <acknowledged) acknowledged by the source, none lost"

step "the old Sentinels give no client a writable server, and source.url does no harm"
watch_until $((SECONDS + 30))
for port in 6379 6380; do prints READONLY k exec old -- redis-cli -p $port -a old-password set late 1; done
rolling_restart
equal 1 "$(cli cache get after-the-cutover)"
equal OK "$(cli cache set after-the-restart 1)"
