# shellcheck shell=bash
# A real Prometheus scrapes the pods as the PodMonitor says, and runs every shipped query.

monitoring=$ROOT/config/monitoring
install group --set mode=replication,replication.replicas=1
install shards --set mode=cluster,cluster.shards=1,cluster.replicas=0
await_ready

# What the Prometheus Operator makes of a PodMonitor. Debian builds Prometheus without Kubernetes
# discovery, so the pods are listed here, with the labels that discovery would give them.
k patch --local -f "$monitoring/podmonitor.yaml" --type merge -p '{}' -o json >podmonitor.json
selector=$(jq -r '.spec.selector.matchLabels | to_entries | map("\(.key)=\(.value)") | join(",")' podmonitor.json)
k get pods -l "$selector" -o json | jq --slurpfile monitor podmonitor.json '
  $monitor[0].spec.podMetricsEndpoints[0] as $endpoint | {
    global: {scrape_interval: "2s", evaluation_interval: "2s"},
    rule_files: ["alerts.yaml"],
    scrape_configs: [{job_name: "pods", metrics_path: $endpoint.path,
      static_configs: [.items[] | {
        targets: ["\(.status.podIP):\(.spec.containers[].ports[] | select(.name == $endpoint.port).containerPort)"],
        labels: (.metadata | {namespace, pod: .name} +
          (.labels | with_entries(.key |= "__meta_kubernetes_pod_label_" + gsub("[^a-zA-Z0-9]"; "_"))))}],
      relabel_configs: $endpoint.relabelings | map({source_labels: .sourceLabels, target_label: .targetLabel})}]}' >prometheus.json
k create configmap prometheus --from-file prometheus.json --from-file "$monitoring/alerts.yaml"
tool_pod prometheus prometheus 'mount("config"; {configMap: {name: "prometheus"}}) | mount("data"; {emptyDir: {}})' \
  prometheus --config.file /config/prometheus.json --storage.tsdb.path /data

api() { kubectl get --raw "/api/v1/namespaces/$NAMESPACE/pods/prometheus:9090/proxy/api/v1/$1"; }
query() { api "query?query=$(jq -rn --arg query "$1" '$query | @uri')"; }
has_data() { query "$1" | jq -e '.data.result | length > 0'; }
active_alerts() { api alerts | jq -r '[.data.alerts[].labels | "\(.alertname):\(.installation)"] | unique | join(" ")'; }

step "all six pods are scraped, and no alert is even pending"
eventually has_data 'count(redis_agent_ready == 1 and timestamp(redis_agent_ready offset 6s)) == 6'
eventually prints '^$' active_alerts

step "a bad certificate and a drained pod raise their alerts"
k patch secret shards-tls -p '{"stringData": {"tls.crt": "no certificate"}}'
deliver shards-shard-0-0
agent group-1 drain
agent group-0 reload
eventually prints 'RedisNotReady:group.*RedisRotationFailed:shards' active_alerts

step "every rule runs, on metrics that exist"
api rules >rules.json
jq -e '[.data.groups[].rules[]] | length > 0 and all(.health == "ok")' rules.json
for metric in $(jq -r '.data.groups[].rules[].query' rules.json | grep -o 'redis_[a-z_]*' | sort -u); do
  eventually has_data "$metric"
done

step "every query of the dashboard has data for one of the two installations"
jq -r --arg namespace "$NAMESPACE" '.panels[].targets[].expr | gsub("[$]namespace"; $namespace) |
  gsub("[$]__rate_interval"; "10m")' "$monitoring/dashboard.json" >queries
[[ -s queries ]]
# shellcheck disable=SC2016
either_has_data() { has_data "${1//'$installation'/group}" || has_data "${1//'$installation'/shards}"; }
while read -r expression; do eventually either_has_data "$expression"; done <queries
