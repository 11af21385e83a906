# shellcheck shell=bash
# What the scenarios under the real OpsTree operator share.

MEMBERS=redis_setup_type
agent() { k exec "$1" -- redis-agent "${@:2}"; }
allow_root

# example NAME [JQ-FILTER]: its limits stay, and small requests let it fit the node.
example() {
  k create --dry-run=client -o json -f "$ROOT/config/opstree/$1.yaml" | jq --arg image "localhost/opstree${SERVER:+-$SERVER}:test" '
    .spec.kubernetesConfig |= . + {$image, imagePullPolicy: "Never"} |
    .spec.kubernetesConfig.resources.requests = {cpu: "5m", memory: "32Mi"} | '"${2:-.}"
}

# A cluster on Redis 6.2 sends its clients to addresses.
make_operator_secrets() {
  make_ca ca
  make_certificate first ca "$1,$(seq -s , -f 'IP:10.244.0.%g' 2 254)"
  secret redis-tls --from-file=first
  secret redis-secret --from-literal=password=first-password
  start_client
}

has_pods() { equal "$1" "$(pods "$MEMBERS" | wc -w)" && rolled_out; }

generations() { k get statefulsets -o 'jsonpath={.items[*].metadata.generation}'; }
differs_from() { [[ $(generations) != "$1" ]]; }

# A changed variable makes the operator roll the pods.
roll() {
  local before
  before=$(generations)
  k patch "$1" --type merge -p "{\"spec\": {\"env\": [{\"name\": \"ROLLED\", \"value\": \"$EPOCHREALTIME\"}]}}"
  eventually differs_from "$before"
  await_ready
}

before_removal() { k delete redis,redisclusters,redisreplications,redissentinels --all; }
