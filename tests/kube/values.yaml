# Under every scenario's own values: small, and quick to act.
redis:
  image: localhost/redis-8.8.0:test
  config: |
    repl-diskless-sync-delay 0
    cluster-node-timeout 5000
  resources: {requests: {cpu: 5m, memory: 32Mi}}
agent:
  image: localhost/redis-agent:test
  resources: {requests: {cpu: 1m}}
imagePullPolicy: Never
replication:
  sentinelResources: {requests: {cpu: 5m}}
