# shellcheck shell=bash
# For the scenarios on three nodes. Each release has the chart's defaults and two writers that know
# only its Service. `two` and `three` are replication with that many members, `shards` is a cluster,
# which also has `roleLabel` for the sake of its Events. With KUBE_TEST_LEASE, replication has a
# Lease in place of Sentinels, and there is no cluster.

LEASE=${KUBE_TEST_LEASE:+true}

export WRITER_TIMEOUT=2 CLIENT_NODE=sandbox
export SINCE CRASH WORKERS="node-1 node-2 node-3"

node() { "$ROOT/scripts/kube-sandbox" node "$@"; }
now() { echo $((${EPOCHREALTIME/./} / 1000)); }
of() { echo "$MEMBERS,app.kubernetes.io/instance=$1"; }
node_of() { pod_field "$1" .spec.nodeName; }
primary_of() { eventually prints "^$1-[0-9]$" pods "$(of "$1"),redis-agent/role=primary" && pods "$(of "$1"),redis-agent/role=primary"; }

before_removal() {
  local name
  for name in $WORKERS; do
    node "$name" heal && node "$name" on && kubectl uncordon "$name"
  done
}

writers_of() {
  case $1 in
    shards) echo cluster,shards:6379 cluster-reconnecting,shards:6379 ;;
    *) echo "single,$1-primary:6379 reconnecting,$1-primary:6379" ;;
  esac
}

# start_releases RELEASE...: `shards` comes last.
start_releases() {
  local release writer names=DNS:localhost
  [[ -z $LEASE || ${*: -1} != shards ]] || set -- "${@:1:$#-1}"
  RELEASES=("$@")
  for release; do names+=",DNS:$(host '*' "$release"),DNS:$release,DNS:$release-primary"; done
  make_secrets "$names"
  for release; do
    case $release in
      two) install_secured two --set redis.config=,mode=replication,replication.replicas=1 --set "replication.lease=${LEASE:-false}" ;;
      three) install_secured three --set redis.config=,mode=replication --set "replication.lease=${LEASE:-false}" ;;
      shards) install_secured shards --set redis.config=,mode=cluster,roleLabel=true ;;
    esac
  done
  start_client
  settle
  for release; do
    for writer in $(writers_of "$release"); do start_writer "${writer%,*}" "${writer#*,}"; done
  done
}

# Everything is ready, and `doctor` in each release finds nothing but files that were set aside.
# That includes the placement, and names that lead to the right pods.
settle() {
  local release
  await_ready
  for release in "${RELEASES[@]}"; do eventually is_healthy "$release"; done
}

is_healthy() {
  local pod=$1-0
  [[ $1 != shards ]] || pod=shards-shard-0-0
  { agent "$pod" doctor --json || true; } | jq -e '[.. | .cause? // empty | select(test("set_aside") | not)] | debug == []' &&
    if [[ $1 == shards ]]; then
      primaries_are_apart
    elif [[ $LEASE ]]; then
      all_follow "$1"
    else
      sentinels_are_ready "$1"
    fi
}

all_follow() {
  k get lease "$1" -o json | jq -e --argjson size "$(pods "$(of "$1")" | wc -w)" '
    .metadata.annotations["redis-agent/record"] | fromjson |
    .protected and ([.followers[] | select(.synced)] | length) == $size - 1'
}

primaries_are_apart() {
  local pod
  equal 3 "$(for pod in $(pods "$(of shards)"); do
    [[ $(agent "$pod" role) != primary ]] || { node_of "$pod" && echo; }
  done | sort -u | wc -l)"
}

# Each Sentinel is connected to every member, which takes a while after a name has moved.
sentinels_are_ready() {
  local number
  for number in 0 1 2; do
    # shellcheck disable=SC2016
    in_client sh -c 'for question in master replicas sentinels; do
      REDISCLI_AUTH=for-sentinels timeout 5 redis-cli --tls --cacert /client/ca.crt -p 26379 -h "$1" sentinel $question "$2"
    done' sh "$(host "$1-sentinel-$number" "$1")" "$1.$NAMESPACE" >views &&
      grep -q '^slave$' views && ! grep -E 's_down|disconnected' views &&
      awk 'last == "last-ok-ping-reply" && $0 > 3000 { exit 1 } { last = $0 }' views || return
  done
}

# writes_go_on WHAT-HAPPENED SINCE [CRASH]: for each writer, side by side.
writes_go_on() {
  local release writer checks=()
  for release in "${RELEASES[@]}"; do
    for writer in $(writers_of "$release"); do
      nothing_lost_by "${writer%,*}" "${writer#*,}" "$1, $release, ${writer%,*}" "${@:2}" &
      checks+=($!)
    done
  done
  for writer in "${checks[@]}"; do wait "$writer"; done
}

# power_off NODE...: sets CRASH, and SINCE to a little before it.
power_off() {
  local name jobs=()
  SINCE=$(($(now) - 5000))
  for name; do
    node "$name" off &
    jobs+=($!)
  done
  CRASH=$(now)
  for name in "${jobs[@]}"; do wait "$name"; done
}

# The old state of a node's pods stands until its kubelet has restarted their containers.
power_on() {
  local name before
  for name; do
    before=$(restarts_on "$name")
    node "$name" on
    eventually has_restarted "$name" "$before"
  done
}

restarts_on() {
  k get pods -l "$MEMBERS" --field-selector "spec.nodeName=$1" -o json |
    jq -r '.items[] | "\(.metadata.uid) \(.status.containerStatuses[0].restartCount)"' | sort
}
has_restarted() { [[ -z $(comm -12 <(restarts_on "$1") <(echo "$2")) ]]; }

events_of() { k get events --field-selector "involvedObject.name=$1,reason=$2" -o jsonpath='{.items[*].message}'; }

# cut_primary RELEASE: cuts its primary's node off from the others, with a writer on that side.
# Under a Lease its sidecar is dead too.
cut_primary() {
  local old place direct last first
  old=$(primary_of "$1") place=$(node_of "$old") direct=$(host "$old" "$1"):6379
  CLIENT=beside-$1 CLIENT_NODE=$place client_pod
  CLIENT=beside-$1 WRITER_TIMEOUT=600 start_writer single "$direct"
  [[ -z $LEASE ]] || break_sidecar "$old"
  node "$place" cut --from nodes
  CRASH=$(now)
  eventually prints "^$1-[^${old##*-}]$" pods "$(of "$1"),redis-agent/role=primary"
  [[ $LEASE ]] || eventually prints fenced agent "$old" status
  # Longer than one pause, to see that it is renewed.
  watch_until $((SECONDS + 5))
  last=$(CLIENT=beside-$1 in_client tail -n 1 "/ledger/single-$direct" | cut -d' ' -f2)
  first=$(k logs "$(primary_of "$1")" --timestamps | awk '/MASTER MODE enabled/ { at = $1 } END { print at }')
  first=$(date -d "$first" +%s%3N)
  result "          cut off, $1: the last write came $((last - CRASH)) ms after the cut, and the promotion $((first - CRASH)) ms"
  ((last < first))
  k delete pod "beside-$1"
  node "$place" heal
  [[ -z $LEASE ]] || k delete pod "$old"
}

# The sidecar's container runs an image that exits at once.
break_sidecar() {
  k patch pod "$1" -p '{"spec": {"initContainers": [{"name": "agent", "image": "localhost/busybox:test"}]}}'
  eventually refused . agent "$1" probe ready
}
