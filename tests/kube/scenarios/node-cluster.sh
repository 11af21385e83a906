# shellcheck shell=bash
# A cluster on unequally loaded nodes that have no zone labels: its placement, and a partition.

# shellcheck source=tests/kube/nodes.sh
. "$ROOT/tests/kube/nodes.sh"

zones=$(kubectl get nodes -l topology.kubernetes.io/zone -o json |
  jq -r '.items[].metadata | "\(.name) topology.kubernetes.io/zone=\(.labels["topology.kubernetes.io/zone"])"')
kubectl label nodes --all topology.kubernetes.io/zone-
for busy in node-2 node-3; do
  tool_pod "ballast-$busy" busybox ".spec.nodeName = \"$busy\" | .spec.containers[0].resources.requests.cpu = \"1200m\"" sleep 3600
done
start_releases shards
xargs -L 1 kubectl label node <<<"$zones"

step "each node has two pods and one primary, and no agent knows a zone"
equal "2 2 2" "$(for pod in $(pods "$(of shards)"); do node_of "$pod" && echo; done | sort | uniq -c | awk '{ print $1 }' | xargs)"
agent shards-shard-0-0 status --json | jq -e '.placement | .node and .zone == null'

step "a primary is cut off, with a writer on its side"
old=$(pods "$(of shards),redis-agent/shard=shard-0,redis-agent/role=primary")
new=$(pods "$(of shards),redis-agent/shard=shard-0,redis-agent/role=replica")
place=$(node_of "$old")
CLIENT=beside CLIENT_NODE=$place client_pod
# The key `b` belongs to the first shard. Each write answers with the server's time.
stamp="redis.call('set', KEYS[1], 1) local now = redis.call('time') return now[1] * 1000 + math.floor(now[2] / 1000)"
CLIENT=beside cli "$(host "$old" shards)" -r 1500 -i 0.02 eval "$stamp" 1 b >stamps &
since=$(now)
watch_until $((SECONDS + 3))
node "$place" cut --from nodes
CRASH=$(now)
eventually prints 'took over' events_of "$new" Failover
wait $! || true
last=$(grep -E '^[0-9]+$' stamps | tail -n 1)
first=$(date -d "$(k logs "$new" --timestamps | awk '/election won/ { at = $1 } END { print at }')" +%s%3N)
result "          cut off, shards: the last write came $((last - CRASH)) ms after the cut, and the promotion $((first - CRASH)) ms"
((last > since && last < first))
node "$place" heal
settle
