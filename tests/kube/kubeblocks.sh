# shellcheck shell=bash
# What the scenarios under the real KubeBlocks share. Each has one Cluster, named in CLUSTER.

ADDON=$ROOT/config/kubeblocks
MEMBERS=app.kubernetes.io/managed-by=kubeblocks
allow_root

agent() { k exec "$1" -- /tools/redis-agent "${@:2}" 2> >(sed '/^Defaulted container/d' >&2); }
check_cluster() { "$ROOT/scripts/kubeblocks-check" "$NAMESPACE" "$CLUSTER"; }
patch_cluster() { k patch cluster "$CLUSTER" --type json -p "$1"; }

# example NAME [JQ-FILTER]: its limits stay, and small requests let it fit the node.
example() {
  sed "s/namespace: default/namespace: $NAMESPACE/" "$ADDON/examples/$1.yaml" |
    k create --dry-run=client -o json -f - |
    jq '(.spec | .componentSpecs[]?, .shardings[]?.template).resources.requests = {cpu: "5m", memory: "32Mi"} | '"${2:-.}"
}

has_phase() {
  k get cluster "$CLUSTER" -o json | jq -e --arg phase "$1" '.status.phase == $phase and .status.observedGeneration == .metadata.generation'
}

# has_pods COUNT: all ready, none going, and each data pod with a role.
has_pods() {
  k get pods -l "$MEMBERS" -o json | jq -e --argjson count "$1" '.items | length == $count and all(
    .metadata.deletionTimestamp == null and any(.status.conditions[]?; .type == "Ready" and .status == "True")
    and (.metadata.labels["kubeblocks.io/role"] != null or (.metadata.name | test("sentinel"))))'
}

running() { eventually has_pods "$1" && eventually has_phase Running; }
with_role() { pods "kubeblocks.io/role=$1${2:+,apps.kubeblocks.io/component-name=$2}"; }

# request TYPE JQ-OBJECT: creates an OpsRequest, and prints its name.
request() {
  jq -n --arg type "$1" --arg cluster "$CLUSTER" '{apiVersion: "operations.kubeblocks.io/v1alpha1", kind: "OpsRequest",
    metadata: {name: "\($type | ascii_downcase)-\(now * 1000 | floor)"},
    spec: ({clusterName: $cluster, $type, preConditionDeadlineSeconds: 120} + '"${2:-null}"')}' |
    k create -o name -f -
}

# ends_in PHASE TYPE JQ-OBJECT
ends_in() {
  local name
  name=$(request "${@:2}")
  eventually prints 'Succeed|Failed' k get "$name" -o 'jsonpath={.status.phase}'
  [[ $(k get "$name" -o 'jsonpath={.status.phase}') == "$1" ]] || fail "not $1: $(k get "$name" -o 'jsonpath={.status}')"
}

ops() { ends_in Succeed "$@"; }
setting() { echo "{reconfigures: [{componentName: \"$1\", parameters: [{key: \"$2\", value: \"$3\"}]}]}"; }
scale() { ops HorizontalScaling "{horizontalScaling: [{componentName: \"$1\", $2}]${3:+, $3}}"; }

# pod_cli POD REDIS-CLI-ARGUMENT...
pod_cli() { cli "$(pod_field "$1" .status.podIP)" "${@:2}"; }

# all_have DIRECTIVE VALUE
all_have() {
  local pod
  for pod in $(pods kubeblocks.io/role); do deliver "$pod" && prints "$2" pod_cli "$pod" config get "$1" || return; done
}

stop_and_start() {
  ops Stop
  eventually has_pods 0
  ops Start
  running "$1"
}

# The pod's volume can no longer be mounted, so the pod is there and nothing in it runs.
kill_for_good() {
  mv "/var/lib/volumes/$(k get pvc "data-$1" -o 'jsonpath={.spec.volumeName}')"{,.lost}
  k delete pod "$1" --grace-period=1
}

delete_cluster() {
  k patch cluster "$CLUSTER" --type merge -p '{"spec": {"terminationPolicy": "Delete"}}'
  k delete cluster "$CLUSTER" --timeout "${PATIENCE}s"
}

# So that no controller brings pods back while the namespace goes.
before_removal() {
  k annotate components --all --overwrite apps.kubeblocks.io/skip-pre-terminate=true
  if k get cluster "$CLUSTER"; then delete_cluster; fi
}

# stock_cluster NAME JQ-FILTER: one of our examples, on the stock addon.
stock_cluster() {
  [[ -f $KUBE_TEST_KUBEBLOCKS/stock.yaml ]] || fail "NOT RUN: KUBE_TEST_KUBEBLOCKS has no stock.yaml"
  example "$1" '.spec.clusterDef = "redis" | del(.spec.shardings[]?.shardingDef) |
    (.spec | .componentSpecs[]?, .shardings[]?.template) |= . + {serviceVersion: "7.2.4"} | '"$2" | k create -f -
}

# Does what the check prints, and succeeds only if that is nothing.
advise() { check_cluster >advice || { bash -e advice && false; }; }

# follow_check PODS
follow_check() {
  # A round ends when the pods have been replaced.
  for _ in 1 2 3 4; do
    if advise; then return; fi
    cat advice
    replaced "$1"
  done
  fail "the check still advises something"
}

is_updated() {
  k get components,instancesets -o json | jq -e 'all(.items[]; .status.observedGeneration == .metadata.generation and
    (.kind == "Component" or .status.updatedReplicas == .spec.replicas))' && has_phase Running && has_pods "$1"
}
replaced() { eventually is_updated "$1"; }

runs_agent() { prints init-agent pod_field "$1" '.spec.initContainers[*].name'; }
none_runs_agent() { ! k get pods -l "$MEMBERS" -o json | grep init-agent; }

# has_shards SHARDS MEMBERS [SLOTS]: each shard with that many slots, or else with its share.
has_shards() {
  local pod
  deliver && pod=$(pods "$MEMBERS") && pod_cli "${pod%% *}" cluster nodes | awk -v want="$1 $2" -v least="${3:-$((16384 / $1))}" '
    { print } /fail[ ,?]|noaddr|handshake|\[/ { bad = 1 }
    /master/ { slots = 0; for (i = 9; i <= NF; i++) slots += split($i, ends, "-") == 2 ? ends[2] - ends[1] + 1 : 1
      shards += slots >= least } END { exit bad || shards " " NR != want }'
}

# The shard that a scale-in takes is the controller's choice, so the writer knows them all.
start_shards_writer() {
  k create -f - <<<'{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shards"},
    "spec": {"selector": {"kubeblocks.io/role": "primary"}, "ports": [{"port": 6379}]}}'
  start_writer cluster shards:6379
}
