# shellcheck shell=bash
# Upgrades that would deadlock or take the data away. Each works, or is refused with the way on.

install r --set replication.replicas=1,replication.sentinels=0
start_client_of_generated r
await_ready
start_writer single r:6379

step "standalone grows into replication, with its data and its Service"
upgrade r --set mode=replication
eventually prints '^r-1$' pods redis-agent/role=replica
await_ready
nothing_lost "standalone to replication"

step "an upgrade that would delete the only ready copy is refused, but no other"
agent r-0 drain
eventually prints '^r-1$' pods redis-agent/role=primary
before=$(incarnations)
refused 'first delete r-1, the only ready copy.*rollout.force=true' upgrade r --set podAnnotations.round=two
equal "$before" "$(incarnations)"
agent r-0 resume
eventually agent r-0 switchover --to r-0

step "the last primary is killed for memory as it loads, and a higher limit reaches it"
eventually prints '^60$' cli r eval "for i = 1, 60 do redis.call('setrange', i, 1000000, 'x') end return 60" 0
upgrade r --set stopped=true
eventually prints '^$' pods "$MEMBERS"
refused 'not ready|deadline' upgrade r --set stopped=false,redis.resources.limits.memory=40Mi --wait --timeout 15s
eventually prints 'redis ran out of memory' k get events --field-selector reason=OOMKilled,involvedObject.name=r-0
prints oom_killed k exec r-0 -c agent -- redis-agent status

step "after that failed start, --reuse-values does not stop the pods again"
refused 'would stop every pod.*stopped=false' upgrade r --set redis.resources.limits.memory=256Mi
upgrade r --set stopped=false,redis.resources.limits.memory=256Mi
await_ready
nothing_lost "memory limit raised"

step "an install over the kept volumes has the same password and CA"
h uninstall r --wait
install r --set mode=replication,replication.replicas=1,replication.sentinels=0
await_ready
nothing_lost "installed again"
