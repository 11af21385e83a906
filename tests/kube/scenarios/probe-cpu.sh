# shellcheck shell=bash
# The node's CPU for one readiness probe: httpGet to the agent, against an exec of redis-cli.
# It counts what the probes add to the same pods without a probe.

# shellcheck source=tests/kube/cpu.sh
. "$ROOT/tests/kube/cpu.sh"
WINDOW=30 ROUNDS=3
make_secrets

readiness_probes() {
  kubectl get --raw /api/v1/nodes/sandbox/proxy/metrics/probes |
    awk '/^prober_probe_total.*"Readiness",result="successful"/ { sum += $NF } END { print sum + 0 }'
}

# measure PROBE: prints nanoseconds and probes, one line for each window.
measure() {
  local round probes cpu
  # shellcheck disable=SC2016
  start_pods --argjson probe "$1" '.containers[0] |= (del(.livenessProbe) |
    .readinessProbe = (if $probe then $probe + {periodSeconds: 1, timeoutSeconds: 5} else null end))'
  for ((round = 0; round < ROUNDS; round++)); do
    probes=$(readiness_probes) cpu=$(node_nanoseconds)
    sleep $WINDOW
    echo "$(($(node_nanoseconds) - cpu)) $(($(readiness_probes) - probes))"
  done
  remove_pods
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
