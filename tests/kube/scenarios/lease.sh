# shellcheck shell=bash
# A running release changes from Sentinel to a Lease, fails over, and changes back.

make_secrets
install_secured r --set mode=replication,replication.replicas=1
start_client
await_ready
start_writer single r-primary:6379
data_pods() { incarnations | grep -v sentinel; }
before=$(data_pods)

holder() { k get lease r -o jsonpath='{.spec.holderIdentity}'; }
can_fail_over() { prints 'can fail over' agent r-0 status && prints 'can fail over' agent r-1 status; }

step "the change restarts no pod, and is refused together with one that would"
refused 'change only that value' upgrade r --set replication.lease=true,podAnnotations.a=b
upgrade r --set replication.lease=true
deliver r-0 r-1
eventually prints '^r-0 r-1$' pods "$MEMBERS"
eventually can_fail_over
equal "$before" "$(data_pods)"
equal "$(pods redis-agent/role=primary)" "$(holder)"
nothing_lost "from Sentinel to a Lease"

step "only the sidecar holds the token, which is good for this one Lease"
may() { k auth can-i --as "system:serviceaccount:$NAMESPACE:r" "$@" || true; }
equal "yes no no no" "$(may patch lease/r) $(may get lease/other) $(may create leases) $(may delete lease/r)"
refused 'No such file' k exec r-0 -- ls /var/run/secrets/kubernetes.io

step "a deleted Lease is written anew, and a deleted primary hands over"
k delete lease r
eventually prints '^r-[01]$' holder
old=$(holder)
k delete pod "$old"
await_ready
eventually can_fail_over
[[ $(holder) != "$old" ]]
nothing_lost "with a Lease, primary deleted"

step "back to Sentinel"
before=$(data_pods)
upgrade r --set replication.lease=false
deliver r-0 r-1
await_ready
for pod in r-0 r-1; do eventually prints 'named by 3 of 3' agent $pod status; done
eventually prints '0$' cli r-primary config get min-replicas-to-write
equal "$before" "$(data_pods)"
nothing_lost "from a Lease to Sentinel"
