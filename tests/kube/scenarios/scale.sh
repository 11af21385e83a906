# shellcheck shell=bash
# A cluster grows and shrinks by `helm upgrade` under a writer, from the chart's own Secrets.

install r --set mode=cluster
start_client_of_generated r
await_ready
start_writer cluster r:6379
incarnations >first-pods
secrets=$(k get secrets r-tls r-auth -o jsonpath='{.items[*].data}')

even_shares() {
  cli "$(host r-shard-0-0)" cluster nodes | awk -v shards="$1" '/master/ && NF > 8 {
    slots = 0; for (i = 9; i <= NF; i++) slots += split($i, ends, "-") == 2 ? ends[2] - ends[1] + 1 : 1
    print slots; if (slots < int(16384 / shards) || slots > int(16384 / shards) + 1) bad = 1 } END { exit bad }'
}

# settles SHARDS MEMBERS
settles() {
  eventually deliver # a pod that is going may vanish under it
  await_ready
  eventually cluster_has "$@"
  eventually even_shares "$1"
  nothing_lost "cluster, scaled to $1 shards and $2 members"
}

step "from 3 shards to 5"
upgrade r --set cluster.shards=5
settles 5 10

step "a hook that fails stops the upgrade, with the pods and the data in place"
before=$(incarnations)
refused 'pre-upgrade hooks failed' upgrade r --set cluster.shards=3,auth.tokenKey=password
equal "$before" "$(incarnations)"
cluster_has 5 10 >/dev/null

step "back to 3, also from a shard whose pods never came"
members="$(k get configmap r -o jsonpath='{.data.members}') shard-5=$(host r-shard-5-0)"
k patch configmap r -p "$(jq -n --arg members "$members" '{data: {$members}}')"
upgrade r --set cluster.shards=3 --force-conflicts
settles 3 6

step "from 1 replica to 2, with a shard that returns to the volumes it left on"
upgrade r --set cluster.replicas=2,cluster.shards=4
settles 4 12

step "back again by a rollback, while a pod that must go is a primary"
is_primary() { prints '^primary$' agent "$1" role || { agent "$2" switchover --to "$1" && false; }; }
eventually is_primary r-shard-1-2 r-shard-1-0
h rollback r --timeout "${PATIENCE}s"
settles 3 6

step "the first six pods never restarted, and the generated Secrets stayed"
equal "$(<first-pods)" "$(incarnations)"
equal "$secrets" "$(k get secrets r-tls r-auth -o jsonpath='{.items[*].data}')"
