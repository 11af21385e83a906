apiVersion: redis.redis.opstreelabs.in/v1beta2
kind: RedisSentinel
metadata:
  name: shop
  labels: {redis-agent/scrape: "true"}
spec:
  clusterSize: 3
  redisSentinelConfig:
    redisReplicationName: shop
    masterGroupName: mymaster
    redisReplicationPassword:
      secretKeyRef: {name: redis-secret, key: password}
  kubernetesConfig:
    # Built from the Dockerfile beside this file.
    image: redis-with-agent:7.0.15
    redisSecret: {name: redis-secret, key: password}
    resources:
      limits: {cpu: 100m, memory: 128Mi}
  TLS:
    ca: ca.crt
    cert: tls.crt
    key: tls.key
    secret: {secretName: redis-tls}
  podSecurityContext: {runAsUser: 1000, fsGroup: 1000}
  # Above the agent's drain_timeout of 90 s, with time left for a last save.
  terminationGracePeriodSeconds: 120
  # The agent serves the exporter's metrics on the exporter's port, so leave redisExporter off.
  readinessProbe:
    httpGet: {path: /readyz, port: 9121}
    periodSeconds: 2
  livenessProbe:
    exec: {command: [redis-agent, probe, live]}
    periodSeconds: 30
    timeoutSeconds: 10
  volumeMount:
    volume: [{name: agent-run, emptyDir: {medium: Memory}}]
    mountPath: [{name: agent-run, mountPath: /tmp}]
