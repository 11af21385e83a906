# shellcheck shell=bash
# The page on caching, run as it is written.
# shellcheck source=tests/kube/manual.sh
. "$ROOT/tests/kube/manual.sh"

follow cache.md "Install a cache" | tee installed
equal allkeys-lru "$(tail -n 1 installed)"
equal "" "$(k get pvc -o name)"
start_client_of_generated cache

step "it evicts when it is full, and writes no data file"
for key in $(seq 250); do echo "setrange $key 1000000 x"; done | PASS_STDIN=true cli cache-primary | sort -u >replies
equal 1000001 "$(<replies)"
prints 'evicted_keys:[1-9]' cli cache-primary info stats
refused 'No such file' k exec cache-0 -- ls /data/appendonlydir
no_restarts

step "the keys outlive a crash of the primary"
prints '^1$' cli cache-primary eval "redis.call('flushall'); redis.call('set', 'kept', 'yes'); return 1" 0
eventually prints '^yes$' cli cache-replicas get kept
cli cache-primary shutdown nosave
eventually prints '^cache-1$' pods redis-agent/role=primary
await_ready
eventually prints '^yes$' cli cache-primary get kept

step "after both pods are lost, it starts empty by itself"
k delete pods -l "$MEMBERS" --grace-period=1
await_ready
eventually prints '^OK$' cli cache-primary set again yes
equal 1 "$(cli cache-primary dbsize)"
