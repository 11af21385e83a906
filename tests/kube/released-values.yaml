# The defaults of the first released chart, which `helm upgrade --reuse-values` takes in place of today's.
mode: standalone
name: ""
clusterDomain: cluster.local
stopped: false
redis:
  image: redis:8.8.0
  config: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 256Mi}
agent:
  image: redis-agent:0.1.0
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 64Mi}
  settings: {}
imagePullPolicy: IfNotPresent
replication:
  replicas: 2
  minReplicasToWrite: 0
  sentinels: 3
  sentinelResources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 128Mi}
cluster:
  shards: 3
  replicas: 1
tls:
  enabled: true
  existingSecret: ""
  issuerRef: {}
  extraNames: []
  extraAddresses: []
  authClients: "no"
auth:
  enabled: true
  existingSecret: ""
  passwordKey: password
  sentinelPasswordKey: sentinel-password
  tokenKey: token
  aclSecret: ""
persistence:
  enabled: true
  size: 8Gi
  sentinelSize: 1Gi
  storageClass: null
roleLabel: auto
service:
  type: ClusterIP
  annotations: {}
external:
  type: none
  firstNodePort: 30100
  domain: ""
  addresses: {}
  annotations: {}
scale:
  enabled: true
  image: ""
  timeoutSeconds: 3600
terminationGracePeriodSeconds: 120
livenessProbe: {periodSeconds: 20, timeoutSeconds: 15, failureThreshold: 3, terminationGracePeriodSeconds: 10}
readinessProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 3}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podLabels: {}
podAnnotations: {}
podSpec: {}
