# shellcheck shell=bash
# A rolling update and `kubectl drain` hand every primary over, although DNS lags behind.

# shellcheck source=tests/kube/nodes.sh
. "$ROOT/tests/kube/nodes.sh"
start_releases two three shards

failovers() { k get events --field-selector reason=Failover -o name; }

# A pod's log goes with it.
keep_logs() { k logs --follow --prefix --timestamps --tail 0 --all-containers --max-log-requests 50 -l "$MEMBERS" &>"$1.log" & }

step "a rolling update"
keep_logs update
since=$(now)
for release in "${RELEASES[@]}"; do upgrade "$release" --set podAnnotations.round=two; done
PATIENCE=600 settle
writes_go_on "rolling update" "$since"
equal "" "$(failovers)"

for drained in $WORKERS; do
  step "$drained is drained"
  keep_logs "$drained"
  since=$(now)
  kubectl drain "$drained" --delete-emptydir-data --force --timeout "${PATIENCE}s"
  writes_go_on "$drained drained" "$since"
  kubectl uncordon "$drained"
  settle
  equal "" "$(failovers)"
done
