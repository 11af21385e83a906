# shellcheck shell=bash
# The pages on installing, upgrading and uninstalling, run as they are written.
# shellcheck source=tests/kube/manual.sh
. "$ROOT/tests/kube/manual.sh"

step "install an older server, to have something to upgrade"
FOLLOW_EDIT='s#--wait#& --set redis.image=localhost/redis-7.0.12:test#' follow install.md Install
follow install.md "Check that it works" | tee checked
prints 'cache-primary.* answers PONG' cat checked
start_client_of_generated cache
start_writer single cache-primary:6379

step "upgrade the server"
follow upgrade.md "Upgrade Redis or Valkey"
prints 'redis_version:8\.8\.0' cli cache-primary info server
nothing_lost "upgrade.md"

step "uninstall, and delete the data"
follow install.md Uninstall
prints '^secret/cache-auth.secret/cache-tls.*data-cache-0.*data-cache-1$' k get secrets,pvc -l "$MEMBERS" -o name
follow install.md "Delete the data"
equal "" "$(k get all,secrets,pvc,configmaps,leases,roles,serviceaccounts -l app.kubernetes.io/instance=cache -o name)"
