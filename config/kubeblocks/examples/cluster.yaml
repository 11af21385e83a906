# Three shards that share one account, reached from outside by a NodePort for each pod.
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: cluster
spec:
  clusterDef: redis-agent
  topology: cluster
  terminationPolicy: DoNotTerminate
  shardings:
    - name: shard
      shards: 3
      # For a password of your own. Leave this and `systemAccounts` out to have one made.
      shardingDef: redis-agent-own-secret
      template:
        name: redis
        serviceVersion: 8.8.0
        replicas: 2
        systemAccounts:
          - name: default
            secretRef: {name: redis-account, namespace: default}
        services:
          - {name: redis-advertised, serviceType: NodePort, podService: true}
        resources: {limits: {cpu: 100m, memory: 512Mi}}
        volumeClaimTemplates:
          - name: data
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
