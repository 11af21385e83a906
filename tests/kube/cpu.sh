# shellcheck shell=bash
# What the scenarios that measure the node's CPU share. They count the whole sandbox less its control plane.

[[ -z ${KUBE_TEST_CONTEXT:-} ]] || fail "this scenario reads the sandbox's cgroup, so it takes no context"
PODS=10
CPU_ACCOUNTS=$(echo /sys/fs/cgroup/*cpuacct*)

# process_nanoseconds PID...
process_nanoseconds() {
  local pid ticks=0 stat
  for pid; do
    read -ra stat <"/proc/$pid/stat"
    ticks=$((ticks + stat[13] + stat[14]))
  done
  echo $((ticks * 1000000000 / $(getconf CLK_TCK)))
}

node_nanoseconds() {
  local control_plane
  read -ra control_plane < <(pidof etcd kube-apiserver kube-controller-manager kube-scheduler)
  echo $(($(<"$CPU_ACCOUNTS/cpuacct.usage") - $(process_nanoseconds "${control_plane[@]}")))
}

# start_pods JQ-ARGUMENT... FILTER: standalone pods of the chart, with the filter applied to their spec.
start_pods() {
  h template r "$CHART" -f "$ROOT/tests/kube/values.yaml" --set tls.existingSecret=tls,auth.existingSecret=auth,persistence.enabled=false |
    k create --dry-run=client -f - -o json | jq "${@:1:$#-1}" \
    "if .kind != \"StatefulSet\" then . else .spec.replicas = $PODS | .spec.template.spec |= (${*: -1}) end" >objects.json
  k create -f objects.json
  await_ready
  sleep 10
} >&2

remove_pods() { k delete -f objects.json --cascade=foreground >&2; }
