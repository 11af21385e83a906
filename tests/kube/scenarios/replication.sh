# shellcheck shell=bash
# A primary, two replicas and three Sentinels, under a writer that knows only the primary Service.

make_secrets
install_secured r --set mode=replication,replication.minReplicasToWrite=1
start_client
await_ready
start_writer single r-primary:6379

primary() { pods redis-agent/role=primary; }
labels_are_true() {
  prints "^r-[0-9]$" primary && prints '^master' cli "$(host "$(primary)")" role &&
    equal "$1" "$(pods redis-agent/role=replica | wc -w)"
}

step "the Services follow the roles, and the account may do nothing else"
eventually labels_are_true 2
eventually prints '^slave' cli r-replicas role
equal 1 "$(cli r-primary config get min-replicas-to-write | tail -n 1)"
may() { k auth can-i --as "system:serviceaccount:$NAMESPACE:r" "$@" || true; }
equal "yes no no no" "$(may patch pod/r-0) $(may patch pod/client) $(may list pods) $(may get secret/auth)"
prints 'the role is now primary' k get events --field-selector reason=RoleChanged
refused 'No such file' k exec r-0 -- ls /var/run/secrets/kubernetes.io

step "a rolling restart of the servers and the Sentinels together"
rolling_restart
no_restarts
nothing_lost "replication, rolling restart"

step "the primary's pod is deleted together with its volume"
eventually labels_are_true 2
victim=$(primary)
volume() { k get pvc "data-$victim" -o jsonpath='{.spec.volumeName}'; }
old_volume=$(volume)
k delete "pvc/data-$victim" "pod/$victim" --wait=false
has_new_volume() { [[ $(volume) =~ . && $(volume) != "$old_volume" ]]; }
eventually has_new_volume
await_ready
eventually labels_are_true 2
nothing_lost "replication, primary deleted with its volume"

step "a switchover without leave to patch still happens, and the labels catch up later"
k get rolebinding r -o json | jq 'del(.metadata.resourceVersion, .metadata.uid)' >binding.json
[[ $(primary) != r-2 ]] || { eventually agent r-2 switchover && eventually labels_are_true 2; }
old_primary=$(primary)
k delete rolebinding r
eventually agent "$old_primary" switchover --to r-2
eventually prints '403 Forbidden.*give the pod' k logs r-2 -c agent
agent r-2 probe ready
k create -f binding.json
eventually prints '^r-2$' primary

step "scaling in hands over first, as the pod that goes is the primary"
survivors=$(incarnations | grep -v '^r-2 ')
upgrade r --set replication.replicas=1
await_ready
eventually labels_are_true 1
equal "$survivors" "$(incarnations)"
nothing_lost "replication, scaled in"
