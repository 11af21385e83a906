# Has the Prometheus Operator scrape every pod of the chart, in all namespaces. The alerts and the
# dashboard need the three labels below, and `namespace` and `pod`, which the operator adds.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: redis-agent
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/name: redis-agent}
  podMetricsEndpoints:
    - port: agent
      path: /metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], targetLabel: installation}
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: component}
        - {sourceLabels: [__meta_kubernetes_pod_label_redis_agent_shard], targetLabel: shard}
