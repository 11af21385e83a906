# shellcheck shell=bash
# Every node loses power, and two come back.

# shellcheck source=tests/kube/nodes.sh
. "$ROOT/tests/kube/nodes.sh"
start_releases two three shards

for absent in $WORKERS; do
  step "all but $absent come back"
  k get pods -l "$SERVERS" -o wide -L redis-agent/role
  # shellcheck disable=SC2086
  power_off $WORKERS
  for name in ${WORKERS/$absent/}; do node "$name" on; done
  writes_go_on "all off, $absent stays away" "$SINCE" "$CRASH"
  since=$(now)
  power_on "$absent"
  settle
  writes_go_on "$absent returns" "$since"
done
