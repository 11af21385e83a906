# shellcheck shell=bash
# A client that verifies certificates follows redirects to what each pod announces. The
# certificate names only those addresses, so a redirect to a pod's own would fail.

names=$(kubectl get nodes -o json | jq -r '[.items[].status.addresses[] | select(.type == "InternalIP") | "IP:" + .address] | join(",")')
# The restricted level has no hostNetwork.
kubectl label namespace "$NAMESPACE" --overwrite pod-security.kubernetes.io/enforce=privileged
three=mode=cluster,cluster.replicas=0

# With no load balancer at hand, each pod's is played by its Service's own address.
install_secured balanced --set $three,stopped=true,external.type=LoadBalancer,external.domain=unused.test
addresses=''
for shard in 0 1 2; do
  balancer=$(k get service balanced-shard-$shard-0 -o jsonpath='{.spec.clusterIP}')
  addresses+=,external.addresses.balanced-shard-$shard-0=$balancer names+=,IP:$balancer
done
make_secrets "$names"
upgrade balanced --set "stopped=false$addresses" --set external.domain= --no-hooks
install_secured r --set $three,external.type=NodePort,redis.image=localhost/redis-7.0.12:test
# One node has room for one such pod.
install_secured on-host --set $three,cluster.shards=1,external.type=hostNetwork
start_client
await_ready

# redirects_hold PATTERN HOST:PORT
redirects_hold() {
  eventually prints "$1" cli "${2%:*}" -p "${2#*:}" cluster nodes
  start_writer cluster "$2"
  eventually in_client sh -c "sed -n 50p /ledger/cluster-$2 | grep -q ."
  nothing_lost "cluster, through $2"
  # shellcheck disable=SC2016
  in_client sh -c 'kill "$(pidof kube-writer)"'
}

step NodePort
redirects_hold ':30140@30141' "$(pod_field r-shard-0-0 .status.hostIP):30100"
step LoadBalancer
redirects_hold "$balancer:6379@16379" "$balancer:6379"
step hostNetwork
node=$(pod_field on-host-shard-0-0 .status.hostIP)
redirects_hold "$node:6379@16379" "$node:6379"
