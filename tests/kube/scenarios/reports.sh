# shellcheck shell=bash
# TLS clusters on 6.2 and 7.0, with 100m of CPU, 128Mi, and a certificate that names only the
# headless Service. Such pods have been seen to die on a directive, to serve plaintext while
# ready, and to be killed by their own probes.

make_secrets "DNS:old-headless,DNS:new-headless"
small=mode=cluster,cluster.replicas=0,livenessProbe.periodSeconds=5
for container in redis agent; do
  small+=,$container.resources.limits.cpu=100m,$container.resources.limits.memory=128Mi
done
install_secured old --set "$small,redis.image=localhost/redis-6.2.6:test"
install_secured new --set "$small,redis.image=localhost/redis-7.0.12:test"
start_client
await_ready

failed_probes() { k get events --field-selector reason=Unhealthy -o json | jq '[.items[].count] | add // 0'; }
failed_while_starting=$(failed_probes)
started=$SECONDS

for release in old new; do
  step "$release: TLS is served, plaintext is not, and maxmemory follows the limit"
  first=$(host $release-shard-0-0 $release)
  for key in a b c; do equal OK "$(cli "$first" -c set $key value)"; done
  refused 'reset|closed' in_client timeout 10 redis-cli -h "$first" ping
  maxmemory=$(cli "$first" config get maxmemory | tail -n 1)
  ((maxmemory > 64 << 20 && maxmemory < 128 << 20))
done

step "no probe fails in six liveness periods"
watch_until $((started + 30))
equal "$failed_while_starting" "$(failed_probes)"
equal "" "$(k get events --field-selector reason=Unhealthy -o json | jq -r '.items[].message | select(test("Liveness"))')"
no_restarts
