# shellcheck shell=bash
# What real clients at their default settings see of a planned handover. `scripts/bench handover` reads the results.

[[ -z ${KUBE_TEST_CONTEXT:-} ]] || fail "handover enters a pod's network from the sandbox's node, so it takes no context"
HANDOVERS=(switchover switchover switchover delete delete)
CLIENTS=$WORK/../clients
PYTHON=("$CLIENTS/python/.venv/bin/python")
# In the sandbox, Java 17 fails to read the cgroups. The other two flags save CPU.
JAVA=(java -XX:-UseContainerSupport -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$CLIENTS/java/lib/*:$CLIENTS/java")
WORKERS=(rq celery bullmq subscriber)
export NAMESPACE REDIS_CA=$PWD/first/ca.crt REDIS_PASSWORD=first-password
export SENTINEL_GROUP=r.$NAMESPACE SENTINEL_PASSWORD=for-sentinels
# Compiling Celery for every job would take longer than the handovers.
unset PYTHONDONTWRITEBYTECODE
declare -A running=() networks=()

# enter_pod NAME: sets `in_pod`, which runs a program of this machine with that pod's network and DNS settings.
# Each client has a pod, because the kernel limits how often it tells one address that a Service has no endpoint.
enter_pod() {
  local pod=${1,,} inode
  if [[ -z ${networks[$pod]:-} ]]; then
    tool_pod "$pod" busybox . sleep 3600
    k wait --for condition=Ready "pod/$pod" --timeout "${PATIENCE}s"
    inode=$(k exec "$pod" -- stat -L -c %i /proc/self/ns/net)
    networks[$pod]=$(stat -c '%i %n' /run/netns/* | sed -n "s/^$inode //p")
  fi >/dev/null
  # shellcheck disable=SC2016
  in_pod=(nsenter "--net=${networks[$pod]}" unshare --mount
    sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"' "$FILES/resolv.conf")
}

# start NAME COMMAND...
start() {
  enter_pod "$1"
  "${in_pod[@]}" timeout 900 "${@:2}" >>"$1.out" 2>>"$1.log" &
  running[$1]=$!
}

stop_clients() {
  local pid
  # `timeout` leads a process group, which includes a worker's children.
  for pid in "${running[@]}"; do kill -KILL -- "-$pid" || true; done
  wait "${running[@]}" || true
  running=()
} 2>/dev/null
before_removal() { ((${#running[@]} == 0)) || stop_clients; }

# The braces put all the keys on one shard.
start_writers() {
  start "$1.redis-py" "${PYTHON[@]}" "$CLIENTS/python/writer.py" "$1" "{a}$1.redis-py"
  start "$1.ioredis" node "$CLIENTS/node/writer.js" "$1" "{a}$1.ioredis"
  start "$1.go-redis" "$CLIENTS/go/writer" "$1" "{a}$1.go-redis"
  start "$1.Lettuce" "${JAVA[@]}" Writer "$1" "{a}$1.Lettuce"
}

# Sets `program`. It waits for jobs, or with a number as its argument it adds one.
choose_worker() {
  case $1 in
    bullmq) program=(node "$CLIENTS/node/bullmq_worker.js") ;;
    subscriber) program=("${PYTHON[@]}" "$CLIENTS/python/subscriber.py") ;;
    *) program=("${PYTHON[@]}" "$CLIENTS/python/$1_worker.py") ;;
  esac
}

is_running() { [[ -e /proc/${running[worker.$1]:-none} ]]; }

# runs_a_job WORKER: a subscriber that is still connecting misses a message, so this tries a few times.
runs_a_job() {
  local job=$((++jobs)) tick
  choose_worker "$1"
  enter_pod producer
  for ((tick = 0; tick < 150; tick++)); do
    is_running "$1" || return 1
    ((tick % 50)) || "${in_pod[@]}" timeout 30 "${program[@]}" $job
    if grep -q " ok $job$" "worker.$1.out"; then return; fi
    sleep 0.2
  done
  return 1
}

# As Kubernetes would restart it, so that every handover meets every worker.
start_worker() {
  if is_running "$1"; then kill -KILL -- "-${running[worker.$1]}"; fi
  choose_worker "$1"
  start "worker.$1" "${program[@]}"
  runs_a_job "$1" || fail "the new $1 worker runs no job: $(tail "worker.$1.log")"
}

check_workers() {
  local worker
  for worker in "${WORKERS[@]}"; do
    if runs_a_job "$worker"; then
      result "stopped.$worker=0"
    else
      result "stopped.$worker=1"
      start_worker "$worker"
    fi
  done
}

is_writing() { tail -n 1 "$1.out" | awk -v now="$(date +%s%3N)" '$2 == "ok" && now - $1 < 1000 { ok = 1 } END { exit !ok }'; }
all_writing() { for writer in "${writers[@]}"; do is_writing "$writer" || fail "$writer is not writing" || return; done; }

labelled_primary() { pods redis-agent/role=primary; }
slot_owner() { cli r cluster nodes | sed -n 's/.*,\(r-shard-[0-9]-[0-9]\)\..*master.*-16383$/\1/p'; }

# hand_over FIND-PRIMARY AFTER-EACH...: runs the handovers under the writers that have been started.
hand_over() {
  local kind old logs writer writers=()
  for writer in "${!running[@]}"; do [[ $writer == worker.* ]] || writers+=("$writer"); done
  eventually all_writing
  for kind in "${HANDOVERS[@]}"; do
    # By then kube-proxy is idle, as it is before each sample of the floor.
    sleep 2
    old=$($1)
    step "$kind of $old"
    kubectl --namespace "$NAMESPACE" logs -f -l "$SERVERS" --all-containers --prefix --timestamps --tail 0 \
      --max-log-requests 20 &>>pods.log &
    logs=$!
    sleep 1
    echo "$(date +%s%3N) $kind" >>events
    if [[ $kind == delete ]]; then k delete pod "$old"; else agent "$old" switchover; fi
    await_ready
    [[ $($1) != "$old" ]] || fail "$old is still the primary"
    # A writer that does not recover is a result, and not a failure of the benchmark.
    PATIENCE=20 eventually all_writing || true
    "${@:2}"
    kill $logs 2>/dev/null || true
  done
  echo "$(date +%s%3N) end" >>events
  stop_clients
  old=$(host "$($1)")
  for writer in "${writers[@]}"; do cli "$old" smembers "{a}$writer" >"$writer.stored"; done
  "${PYTHON[@]}" "$CLIENTS/python/summary.py" | sed 's/^/result: /'
}

measure_floor() {
  local pod pair=(floor-a floor-b) round seconds
  for pod in "${pair[@]}"; do tool_pod "$pod" busybox . nc -ll -p 6379 -e hostname; done
  k create service clusterip floor --tcp 6379 --dry-run=client -o json | jq '.spec.selector = {floor: "primary"}' | k create -f -
  k label pod floor-a floor=primary
  k wait --for condition=Ready pod "${pair[@]}" --timeout "${PATIENCE}s"
  enter_pod producer
  timeout 120 kubectl proxy --unix-socket api.sock &
  for ((round = 0; round < 5; round++)); do
    sleep 3
    seconds=$("${in_pod[@]}" "${PYTHON[@]}" "$CLIENTS/python/floor.py" api.sock "${pair[round % 2]}" "${pair[1 - round % 2]}")
    result "floor=$seconds"
  done
  kill $!
}

# The clients share the sandbox's CPU weight, or other work on the machine would add to their gaps.
cgroup=$(dirname /sys/fs/cgroup/*/cpu.shares)/clients
mkdir -p "$cgroup" && echo $$ >"$cgroup/cgroup.procs"

make_secrets
install_secured r --set mode=replication
start_client
in_client cat /etc/resolv.conf >resolv.conf
await_ready

step "through the primary Service and through Sentinel"
mkdir replication && cd replication || exit
jobs=0
for worker in "${WORKERS[@]}"; do start_worker "$worker"; done
start_writers service
start_writers sentinel
start service.reconnecting "$CLIENTS/go/writer" service '{a}service.reconnecting' reconnect
hand_over labelled_primary check_workers

step "the floor"
measure_floor

step "in a cluster"
mkdir ../cluster && cd ../cluster || exit
k delete statefulsets --all --cascade=orphan
k delete pods -l "$MEMBERS" --grace-period=1
h uninstall r
k delete persistentvolumeclaims --all
install_secured r --set mode=cluster
await_ready
eventually all_linked
start_writers cluster
# A shard must rest for four node timeouts between elections.
hand_over slot_owner sleep 20
