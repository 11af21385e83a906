# shellcheck shell=bash
# A 3x2 cluster under a writer: a new certificate, rolling restarts, and the loss of every pod.

make_secrets
install_secured r --set mode=cluster
start_client
await_ready
start_writer cluster r:6379

writers_connections() {
  for pod in $(pods "$SERVERS"); do
    cli "$(host "$pod")" client list | awk -v pod="$pod" '/ cmd=set / && / flags=N / { print pod, $1 }'
  done
}
three_connections() { equal 3 "$(writers_connections | wc -l)"; }

step "a new certificate is served by every pod, with no restart and no dropped connection"
eventually three_connections
connections=$(writers_connections)
make_certificate second first-ca
secret tls --from-file=second
deliver
for pod in $(pods "$SERVERS"); do eventually serves second "$(host "$pod"):6379"; done
equal "$connections" "$(writers_connections)"
no_restarts

step "two rolling restarts in a row"
rolling_restart
rolling_restart
no_restarts
nothing_lost "cluster, two rolling restarts"

step "every pod is deleted at once, and comes back on a new address"
addresses() { k get pods -l "$SERVERS" -o json | jq -r '.items[] | "\(.metadata.name) \(.status.podIP)"'; }
addresses >old-addresses
k logs --follow --prefix --tail 1 --max-log-requests 6 -l "$SERVERS" >last-words &
eventually prints '^6$' sh -c 'cut -d" " -f1 last-words | sort -u | wc -l'
k delete pods -l "$SERVERS" --timeout "${PATIENCE}s"
wait $!
# A server that had waited for a peer which is going too would have been killed instead.
equal 6 "$(grep -c 'ready to exit' last-words)"
await_ready
equal "" "$(addresses | comm -12 - old-addresses)"
eventually cluster_has 3 6
nothing_lost "cluster, every pod deleted"
