# shellcheck shell=bash
# Every pod of a cluster is deleted at once and returns on a new IP, while DNS keeps the old ones.
# It prints the seconds from the last server's start, with and without the lookup of pods.

# shellcheck source=tests/kube/nodes.sh
. "$ROOT/tests/kube/nodes.sh"
start_releases shards

# last_logged CONTAINER PATTERN: when the last pod first logged it, in Unix milliseconds. A pod that starts as a replica
# does not count as a primary, because the agents may promote it later just to spread the primaries.
last_logged() {
  local pod
  for pod in $(pods "$SERVERS"); do
    k logs "$pod" -c "$1" --timestamps | awk -v pattern="$2" '/role: replica/ { seen = 1 } $0 ~ pattern && !seen++ { print $1 }'
  done | sort | tail -n 1 | xargs date +%s%3N -d
}

restart_all() {
  local began started served written
  began=$(now)
  k delete pods -l "$SERVERS"
  settle
  writes_go_on "all pods deleted, $1" "$began" >&2
  started=$(last_logged redis 'Ready to accept connections') served=$(last_logged agent 'role: primary')
  # shellcheck disable=SC2016
  written=$(in_client awk '$2 - last > 1000 { resumed = $2 } { last = $2 } END { print resumed }' \
    /ledger/cluster-reconnecting-shards:6379)
  result "$1.servers=$(jq -n "($served - $started) / 1000")"
  result "$1.client=$(jq -n "($written - $started) / 1000")"
}

restart_all lookup
restart_all lookup
# Without the permission, the agents have only DNS.
k delete rolebinding shards
restart_all dns
