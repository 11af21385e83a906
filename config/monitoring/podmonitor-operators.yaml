# The same as podmonitor.yaml, for the pods of KubeBlocks and OpsTree that run the agent.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: redis-agent-kubeblocks
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/managed-by: kubeblocks}
  podMetricsEndpoints:
    - port: http-metrics
      path: /metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], regex: redis-agent-.*, action: keep}
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], targetLabel: installation}
        - {sourceLabels: [__meta_kubernetes_pod_container_name], regex: redis|redis-cluster, targetLabel: component, replacement: server}
        - {sourceLabels: [__meta_kubernetes_pod_container_name], regex: redis-sentinel, targetLabel: component, replacement: sentinel}
        - sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_label_apps_kubeblocks_io_component_name]
          regex: redis-cluster;(.*)
          targetLabel: shard
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: redis-agent-opstree
spec:
  namespaceSelector: {any: true}
  # The examples give their resources this label, and the operator copies it to the pods.
  selector:
    matchLabels: {redis-agent/scrape: "true"}
  podMetricsEndpoints:
    # The operator declares no port, so the address is put together here.
    - path: /metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_ip], regex: '([0-9.]+)', targetLabel: __address__, replacement: "$1:9121"}
        - {sourceLabels: [__meta_kubernetes_pod_ip], regex: '(.*:.*)', targetLabel: __address__, replacement: "[$1]:9121"}
        - {sourceLabels: [__meta_kubernetes_pod_label_app], regex: '(.*?)(-leader|-follower|-sentinel)?', targetLabel: installation}
        - {sourceLabels: [__meta_kubernetes_pod_label_redis_setup_type], regex: standalone|replication, targetLabel: component, replacement: server}
        - {sourceLabels: [__meta_kubernetes_pod_label_redis_setup_type], regex: sentinel, targetLabel: component, replacement: sentinel}
        # No label tells a cluster node's shard, so the alerts that count a shard's primaries leave it alone.
        - {sourceLabels: [__meta_kubernetes_pod_label_redis_setup_type], regex: cluster, targetLabel: component, replacement: node}
        - {sourceLabels: [__meta_kubernetes_pod_label_redis_setup_type, __meta_kubernetes_pod_name], regex: cluster;(.*), targetLabel: shard}
