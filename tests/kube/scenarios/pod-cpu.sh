# shellcheck shell=bash
# The node's CPU for one idle pod that is probed and scraped: the chart's, against one in the manner of Bitnami's chart.
# `scripts/bench pod-cpu` reads the results, which are percentages of a core.

# shellcheck source=tests/kube/cpu.sh
. "$ROOT/tests/kube/cpu.sh"
# Every probe's period divides this. The kubelet's slowest work on a pod comes about as often.
WINDOW=60
make_secrets

# Bitnami's probes start these programs: sh, bash, timeout and redis-cli, and for liveness also head and awk.
# shellcheck disable=SC2016
k create configmap health --from-literal ping='#!/usr/local/bin/bash
export REDISCLI_AUTH=$(</secrets/auth/password)
reply=$(timeout 5 redis-cli -h localhost --tls --cacert /secrets/tls/ca.crt ping)
[[ $1 == ready ]] || reply=$(echo "$reply" | head -n 1 | awk "{ print \$1 }")
[[ $reply == PONG ]]'
# shellcheck disable=SC2016
PEER='def script($kind): {exec: {command: ["sh", "-c", "/health/ping \($kind)"]}, periodSeconds: 5, timeoutSeconds: 6};
  del(.initContainers) |
  .volumes |= map(select(.name | IN("agent", "run") | not)) + [{name: "health", configMap: {name: "health", defaultMode: 493}}] |
  .containers = (.containers[0] | {image: "localhost/exporter:test", imagePullPolicy, securityContext, resources,
    env: [{name: "REDIS_PASSWORD", valueFrom: {secretKeyRef: {name: "auth", key: "password"}}}],
    volumeMounts: (.volumeMounts | map(select(.name | IN("agent", "run") | not)) + [{name: "health", mountPath: "/health"}])
  } | [. + {name: "redis", livenessProbe: script("live"), readinessProbe: script("ready"),
      command: ("redis-server --port 0 --tls-port 6379 --tls-auth-clients no --tls-cert-file /secrets/tls/tls.crt " +
        "--tls-key-file /secrets/tls/tls.key --requirepass $(REDIS_PASSWORD) --dir /data --appendonly yes" | split(" "))},
    . + {name: "metrics", livenessProbe: {tcpSocket: {port: 9121}, periodSeconds: 10},
      readinessProbe: {httpGet: {path: "/", port: 9121}, periodSeconds: 10},
      command: ["prometheus-redis-exporter", "-redis.addr", "rediss://localhost:6379", "-skip-tls-verification"]}])'

# The scraper's own CPU is outside the sandbox's cgroup.
scrape() {
  local address
  for address; do
    curl --silent --show-error --fail --compressed --max-time 10 --output metrics "http://$address:9121/metrics"
    grep -q '^redis_up.* 1$' metrics || fail "the metrics of $address do not say that its server is up"
  done
}

# In nanoseconds: the node, the servers, and the agents or the exporters.
counters() {
  # shellcheck disable=SC2046
  echo "$(node_nanoseconds) $(process_nanoseconds $(pidof redis-server))" \
    "$(process_nanoseconds $(pgrep -f 'redis-agent serve|^prometheus-redis-exporter'))"
}

# Prints those three as percentages of a core for each pod.
window() {
  local addresses before start
  read -ra addresses <<<"$(k get pods -l "$MEMBERS" -o jsonpath='{.items[*].status.podIP}')"
  start=$EPOCHREALTIME before=$(counters)
  for _ in 1 2; do
    sleep $((WINDOW / 2)) &
    scrape "${addresses[@]}"
    wait $!
  done
  echo "$before $(counters) $start $EPOCHREALTIME" |
    awk -v pods="$PODS" '{ for (i = 1; i <= 3; i++) printf "%f ", ($(i + 3) - $i) / ($8 - $7) / 1e7 / pods; print "" }'
}

# measure NAME FILTER
measure() {
  local used node server sidecar
  start_pods "$2"
  used=$(window)
  no_restarts
  rolled_out >/dev/null
  remove_pods
  read -r node server sidecar <<<"$used"
  result "$1.node=$node"
  result "$1.server=$server"
  result "$1.sidecar=$sidecar"
}

# A node that has just started is still busy.
sleep 15
empty=$(window)
result "empty.node=${empty%% *}"
measure chart .
measure peer "$PEER"
measure no-probes 'del(.containers[0] | .livenessProbe, .readinessProbe)'
