# shellcheck shell=bash
# The rest of the pages on upgrading and resizing, run as they are written, under a writer.
# shellcheck source=tests/kube/manual.sh
. "$ROOT/tests/kube/manual.sh"

follow install.md Install
start_client_of_generated cache
start_writer single cache-primary:6379
before=$(incarnations)

step "redis.conf changes live, and an unchanged agent restarts nothing"
follow upgrade.md "Change redis.conf"
deliver
eventually prints 5000 cli cache-primary config get slowlog-log-slower-than
follow upgrade.md "Upgrade the agent and the chart"
equal "$before" "$(incarnations)"

step "an image that does not exist fails the hook, and no pod is touched"
refused 'pre-upgrade hooks failed' upgrade cache --set redis.image=localhost/missing:test,imagePullPolicy=Never --timeout 10s
equal "$before" "$(incarnations)"
upgrade cache

step "a rollout is stuck on a pod that fits on no node, and is rolled back"
upgrade cache --set redis.resources.requests.memory=900Ti,redis.resources.limits.memory=900Ti
eventually prints 'cache-1 .*Pending.*Insufficient memory.*Role +primary' follow upgrade.md "A stuck rollout"
follow upgrade.md "Roll back"
await_ready
nothing_lost "rolled back"

step "more memory"
follow resize.md "Change the memory" | tee resized
equal $((1024 ** 3 * 70 / 100 / 1000)) $(($(tail -n 1 resized) / 1000))
nothing_lost "memory raised"

step "larger volumes, on storage that cannot expand"
before=$(incarnations)
refused 'only dynamically provisioned pvc can be resized' follow resize.md "Grow the volumes" 1
refused 'updates to statefulset spec for fields other than' upgrade cache --set persistence.size=16Gi
follow resize.md "Grow the volumes" 2
equal "$before" "$(incarnations)"
follow resize.md "Replace the volumes"
equal "16Gi 16Gi" "$(k get pvc -l "$MEMBERS" -o jsonpath='{.items[*].spec.resources.requests.storage}')"
nothing_lost "volumes replaced"

step "TLS off, and on again"
FOLLOW_EDIT='s/tls.enabled=true/tls.enabled=false/' follow upgrade.md "Turn TLS on or off"
prints NOAUTH in_client redis-cli -h cache-primary ping
follow upgrade.md "Turn TLS on or off"
nothing_lost "TLS off and on"

step "an install after an uninstall has the same data, password and CA"
follow install.md Uninstall
follow install.md Install
nothing_lost "installed again"
