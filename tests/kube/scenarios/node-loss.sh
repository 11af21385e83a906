# shellcheck shell=bash
# Each node loses power in turn. While the last is off, a survivor restarts.

# shellcheck source=tests/kube/nodes.sh
. "$ROOT/tests/kube/nodes.sh"
start_releases two three shards

for lost in $WORKERS; do
  step "$lost loses power"
  k get pods -l "$SERVERS" -o wide -L redis-agent/role
  # The loss of a primary is the harder case.
  for release in two three; do
    there=$(k get pods -l "$(of $release),$SERVERS" --field-selector "spec.nodeName=$lost" -o jsonpath='{.items[*].metadata.name}')
    [[ -z $there ]] || eventually agent "$there" switchover --to "$there"
  done
  settle
  power_off "$lost"
  # Until Kubernetes has noticed, the dead pods stay in the Services.
  kubectl wait --for condition=Ready=Unknown "node/$lost" --timeout "${PATIENCE}s"
  writes_go_on "$lost off" "$SINCE" "$CRASH"
  if [[ $lost == node-3 ]]; then
    step "the surviving primaries restart"
    since=$(now)
    survivor=$(k get pods -l "$(of shards)" --field-selector "spec.nodeName!=$lost" -o jsonpath='{.items[*].metadata.name}' |
      xargs -r -n 1 | while read -r pod; do [[ $(agent "$pod" role) != primary ]] || echo "$pod"; done | tail -n 1)
    k delete pod "$(primary_of two)" "$(primary_of three)" ${survivor:+"$survivor"} --timeout "${PATIENCE}s"
    writes_go_on "a survivor restarts" "$since"
  fi
  power_on "$lost"
  settle
done
