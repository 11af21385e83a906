# Redis and Sentinel must trust each other, so both take their certificate from one Secret.
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata:
  name: replication
spec:
  clusterDef: redis-agent
  topology: replication
  terminationPolicy: DoNotTerminate
  componentSpecs:
    - name: redis
      serviceVersion: 7.2.4
      replicas: 2
      tls: true
      issuer: &issuer
        name: UserProvided
        secretRef: {name: redis-tls, namespace: default, ca: ca.crt, cert: tls.crt, key: tls.key}
      resources: {limits: {cpu: 500m, memory: 512Mi}}
      volumeClaimTemplates:
        - name: data
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
    - name: redis-sentinel
      serviceVersion: 7.2.4
      replicas: 3
      tls: true
      issuer: *issuer
      resources: {limits: {cpu: 100m, memory: 128Mi}}
      volumeClaimTemplates:
        - name: data
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
