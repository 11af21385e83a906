# shellcheck shell=bash
# The values that extend the chart, on running pods, with a Secret that holds only a password.

secret auth --from-literal=redis-password=only-password
# The agent's image is found only if the mirror replaces its registry.
install r -f "$ROOT/tests/kube/extras.yaml" --set mode=replication,replication.replicas=1 \
  --set auth.existingSecret=auth,auth.passwordKey=redis-password \
  --set global.imageRegistry=localhost,agent.image=elsewhere.test/redis-agent:test
await_ready
no_restarts

step "the extra containers, volume, variable and objects are there"
# shellcheck disable=SC2016
equal "hello from r /extra/container /extra/init" "$(k exec r-0 -- sh -c 'echo $GREETING /extra/*')"
k get serviceaccount/r-extra networkpolicy/r configmap/r-dashboard
equal daily "$(k get pvc data-r-0 -o jsonpath='{.metadata.annotations.snapshots}')"
prints $'127.0.0.1\tsentinel' k exec r-sentinel-0 -- cat /etc/hosts

step "helm test passes through the Service's own port"
eventually h test r
prints 'r-1: ready.*:7000 answers PONG' k logs r-test

step "the one password opens the Sentinels and is the token"
sentinel() { k exec r-0 -- env REDISCLI_AUTH=only-password redis-cli --tls --cacert /secrets/tls/ca.crt -h r-sentinel -p 27000 "$@"; }
prints '^r-0\.' sentinel sentinel get-master-addr-by-name "r.$NAMESPACE"
prints 'acllog-max-len 77' k exec r-sentinel-0 -- sh -c 'grep -rh acllog-max-len /data /run/redis-agent'
agent r-0 reload --url "https://$(host r-1):9121"
notes_password() { bash -c "$(h get notes r | grep -A 1 "^The Sentinels' password" | tail -n 1)"; }
equal only-password "$(notes_password)"

step "a key that is added later takes over from the password"
secret auth --from-literal=redis-password=only-password --from-literal=sentinel-password=own
deliver r-sentinel-0
eventually prints '^own$' k exec r-sentinel-0 -- cat /secrets/auth/sentinel-password
equal own "$(notes_password)"

step "helm test fails when a member is not ready"
agent r-1 drain
refused 'r-test' h test r
prints 'r-1: .*draining' k logs r-test

step "with whenDeleted=Delete, an uninstall leaves no claim and no generated Secret"
h uninstall r
k delete pods -l "$MEMBERS" --grace-period=1 --wait=false
eventually prints '^$' k get pvc,secrets -l "$MEMBERS" -o name
