# shellcheck shell=bash
# The node's CPU for one readiness probe: httpGet to the agent, against an exec of redis-cli.
# It counts the whole sandbox less its control plane, over the same pods without a probe.

[[ -z ${KUBE_TEST_CONTEXT:-} ]] || fail "probe-cpu reads the sandbox's cgroup, so it takes no context"
PODS=10 WINDOW=30 ROUNDS=3
make_secrets

node_nanoseconds() {
  local pid ticks=0 stat
  for pid in $(pidof etcd kube-apiserver kube-controller-manager kube-scheduler); do
    read -ra stat <"/proc/$pid/stat"
    ticks=$((ticks + stat[13] + stat[14]))
  done
  echo $(($(cat /sys/fs/cgroup/*cpuacct*/cpuacct.usage) - ticks * 1000000000 / $(getconf CLK_TCK)))
}

readiness_probes() {
  kubectl get --raw /api/v1/nodes/sandbox/proxy/metrics/probes |
    awk '/^prober_probe_total.*"Readiness",result="successful"/ { sum += $NF } END { print sum + 0 }'
}

# measure PROBE: prints nanoseconds and probes, one line for each window.
measure() {
  local round probes cpu
  h template r "$CHART" -f "$ROOT/tests/kube/values.yaml" --set tls.existingSecret=tls,auth.existingSecret=auth,persistence.enabled=false |
    k create --dry-run=client -f - -o json | jq --argjson probe "$1" --argjson pods $PODS '
      if .kind != "StatefulSet" then . else .spec.replicas = $pods | .spec.template.spec.containers[0] |=
        (del(.livenessProbe) | .readinessProbe = (if $probe then $probe + {periodSeconds: 1, timeoutSeconds: 5} else null end))
      end' >objects.json
  k create -f objects.json >&2
  await_ready "$MEMBERS"
  sleep 10
  for ((round = 0; round < ROUNDS; round++)); do
    probes=$(readiness_probes) cpu=$(node_nanoseconds)
    sleep $WINDOW
    echo "$(($(node_nanoseconds) - cpu)) $(($(readiness_probes) - probes))"
  done
  k delete -f objects.json --cascade=foreground >&2
}

median() { sort -n | sed -n "$(((ROUNDS + 1) / 2))p"; }
measure null >idle
idle=$(cut -d' ' -f1 idle | median)
per_probe() { awk -v idle="$idle" '{ printf "%.2f\n", ($1 - idle) / $2 / 1e6 }' "$1" | median; }

measure '{"httpGet": {"path": "/readyz", "port": "agent"}}' >by-http
# shellcheck disable=SC2016
measure '{"exec": {"command": ["sh", "-c",
  "REDISCLI_AUTH=$(cat /secrets/auth/password) redis-cli --tls --cacert /secrets/tls/ca.crt ping"]}}' >by-exec
result "exec_ms=$(per_probe by-exec)"
result "http_ms=$(per_probe by-http)"
