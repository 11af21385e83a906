# shellcheck shell=bash
# The part of the scenarios on three nodes that fits CI: placement, a lost node and a partition.

# shellcheck source=tests/kube/nodes.sh
. "$ROOT/tests/kube/nodes.sh"
start_releases three

step "each member has a node of its own, and knows its zone"
equal 3 "$(for pod in three-{0,1,2}; do agent "$pod" status --json | jq -r '.placement | select(.zone) | .node'; done | sort -u | wc -l)"

step "the primary is cut off"
cut_primary three
settle

step "the primary's node loses power"
old=$(primary_of three)
power_off "$(node_of "$old")"
writes_go_on "power loss" "$SINCE" "$CRASH"
new=$(primary_of three)
[[ $new != "$old" ]]
eventually prints "took over from $old" events_of "$new" Failover
