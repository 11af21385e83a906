apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: standalone
spec:
  clusterDef: redis-agent
  topology: standalone
  terminationPolicy: DoNotTerminate
  componentSpecs:
    - name: redis
      serviceVersion: 8.8.0
      replicas: 1
      resources: {limits: {cpu: 500m, memory: 512Mi}}
      volumeClaimTemplates:
        - name: data
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
