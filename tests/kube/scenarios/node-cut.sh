# shellcheck shell=bash
# Partitions, and faults that must not take a healthy primary out of its Service.

# shellcheck source=tests/kube/nodes.sh
. "$ROOT/tests/kube/nodes.sh"
start_releases two three

for release in two three; do
  step "the primary of $release is cut off"
  cut_primary $release
  settle
done

# keeps_serving WHAT-HAPPENS SECONDS: the same pods stay the primaries, and keep their endpoints.
keeps_serving() {
  local end=$((SECONDS + $2)) before
  before=$(endpoints)
  equal 2 "$(wc -w <<<"$before")"
  while ((SECONDS < end)); do
    equal "$before" "$(endpoints)"
    sleep 1
  done
  writes_go_on "$1" "$since"
}
endpoints() {
  k get endpointslices -l 'kubernetes.io/service-name in (two-primary,three-primary)' -o json |
    jq -r '[.items[].endpoints[]? | select(.conditions.ready) | .targetRef.name] | sort | join(" ")'
}

if [[ $LEASE ]]; then
  step "the API server is away"
  since=$(now) before=$(k get leases two three -o json | jq '[.items[].metadata.resourceVersion]')
  "$ROOT/scripts/kube-sandbox" api off
  watch_until $((SECONDS + 30))
  "$ROOT/scripts/kube-sandbox" api on
  settle
  equal "$before" "$(k get leases two three -o json | jq '[.items[].metadata.resourceVersion]')"
  writes_go_on "API server away" "$since"
else
  step "the Sentinels restart all at once, and then stay down"
  since=$(now)
  k delete pods -l app.kubernetes.io/component=sentinel --wait=false
  keeps_serving "Sentinels restart" 40
  since=$(now)
  k scale statefulset two-sentinel three-sentinel --replicas 0
  keeps_serving "Sentinels down" 30
  equal "" "$(pods app.kubernetes.io/component=sentinel)"
  k scale statefulset two-sentinel three-sentinel --replicas 3
  settle
fi

step "the primary's node loses only the API server"
since=$(now) place=$(node_of "$(primary_of three)")
node "$place" cut --from api
keeps_serving "API server lost" 70
prints Unknown kubectl get node "$place" -o jsonpath='{.status.conditions[?(@.type=="Ready")].status}'
node "$place" heal
settle

step "the primary's sidecar crash-loops"
since=$(now) old=$(primary_of three)
break_sidecar "$old"
break_sidecar "$(primary_of two)"
keeps_serving "sidecar crash-loops" 30
prints False pod_field "$old" '.status.conditions[?(@.type=="Ready")].status'
