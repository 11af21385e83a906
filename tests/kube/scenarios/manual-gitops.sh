# shellcheck shell=bash
# The page on GitOps, run as it is written.
# shellcheck source=tests/kube/manual.sh
. "$ROOT/tests/kube/manual.sh"

follow gitops.md "Create the Secrets"
follow gitops.md "Commit the values"
prints 'cache-primary' openssl x509 -in tls.crt -noout -ext subjectAltName

step "the first sync, without the Lease, as Argo CD leaves it out"
FOLLOW_EDIT="s#--no-hooks#& | awk 'BEGIN { RS = ORS = \"\\\\n---\\\\n\" } !/kind: Lease/'#" follow gitops.md "Plain manifests" | tee applied
refused '^$' grep '^lease' applied
await_ready
eventually prints '^cache-0$' k get lease cache -o jsonpath='{.spec.holderIdentity}'
secret_value cache-password password >passwords
start_client --from-file=passwords --from-file=ca.crt --from-file=tls.crt --from-file=tls.key
start_writer single cache-primary:6379

step "the same sync again restarts nothing"
before=$(incarnations)
follow gitops.md "Plain manifests"
await_ready
equal "$before" "$(incarnations)"

step "a sync that removes the primary's pod hands over first"
eventually agent cache-0 switchover --to cache-1
sed -i 's/replicas: 1/replicas: 0/' cache.yaml
follow gitops.md "Plain manifests"
prints 'cache-1.* leaves' k logs job/cache-leave
await_ready
nothing_lost "scaled in by manifests"
