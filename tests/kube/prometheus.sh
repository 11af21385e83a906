# shellcheck shell=bash
# A real Prometheus that scrapes this namespace as a PodMonitor says, with the shipped alerts.

# start_prometheus FILE NAME. It does what the Prometheus Operator makes of a PodMonitor. Debian builds
# Prometheus without Kubernetes discovery, so the pods are listed with the labels that it would give.
start_prometheus() {
  local selector monitoring=$ROOT/config/monitoring
  k patch --local -f "$monitoring/$1" --type merge -p '{}' -o json | jq --arg name "$2" 'select(.metadata.name == $name)' >podmonitor.json
  selector=$(jq -r '.spec.selector.matchLabels | to_entries | map("\(.key)=\(.value)") | join(",")' podmonitor.json)
  k get pods -l "$selector" -o json | jq --slurpfile monitor podmonitor.json '
    $monitor[0].spec.podMetricsEndpoints[0] as $endpoint | {
      global: {scrape_interval: "2s", evaluation_interval: "2s"},
      rule_files: ["alerts.yaml"],
      scrape_configs: [{job_name: "pods", metrics_path: $endpoint.path,
        static_configs: [.items[] | . as $pod | .spec.containers[] | .name as $container |
          (.ports // [{}])[] | select(.name == $endpoint.port) | {
            targets: [[$pod.status.podIP, .containerPort // empty] | join(":")],
            labels: ($pod.metadata | {namespace, pod: .name} + (
              {$container, ip: $pod.status.podIP, name} + (.labels | with_entries(.key |= "label_" + gsub("[^a-zA-Z0-9]"; "_"))) |
              with_entries(.key |= "__meta_kubernetes_pod_" + sub("^container$"; "container_name"))))}],
        relabel_configs: $endpoint.relabelings | map(with_entries(.key |= gsub("L(?<rest>abel)"; "_l\(.rest)")))}]}' >prometheus.json
  k create configmap prometheus --from-file prometheus.json --from-file "$monitoring/alerts.yaml"
  tool_pod prometheus prometheus 'mount("config"; {configMap: {name: "prometheus"}}) | mount("data"; {emptyDir: {}})' \
    prometheus --config.file /config/prometheus.json --storage.tsdb.path /data
}

api() { kubectl get --raw "/api/v1/namespaces/$NAMESPACE/pods/prometheus:9090/proxy/api/v1/$1"; }
query() { api "query?query=$(jq -rn --arg query "$1" '$query | @uri')"; }
has_data() { query "$1" | jq -e '.data.result | length > 0'; }
active_alerts() { api alerts | jq -r '[.data.alerts[].labels | "\(.alertname):\(.installation)"] | unique | join(" ")'; }
