# standalone, replication or cluster.
mode: standalone

# Starts the name of every object. The default is the release's name.
name: ""
clusterDomain: cluster.local

# Stops every pod and keeps the volumes. Turning TLS on or off needs it.
stopped: false

redis:
  # Any Redis 6.2+ or Valkey 7.2+ image.
  image: docker.io/library/redis:8.8.0
  # Lines of redis.conf. A change applies without a restart where the server allows it.
  config: ""
  # maxmemory defaults to 70% of the memory limit.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 256Mi}

agent:
  image: redis-agent:0.1.0
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 64Mi}
  # More keys for agent.toml, such as `password_grace: 30m`. A change restarts the pods in turn.
  settings: {}

imagePullPolicy: IfNotPresent

replication:
  # Besides the primary.
  replicas: 2
  # The primary refuses writes with fewer replicas in reach. 0 turns that off.
  minReplicasToWrite: 0
  # Fails over by a Kubernetes Lease, and runs no Sentinels. It needs only one replica.
  lease: false
  # With neither Sentinels nor the Lease there is planned switchover, but no automatic failover.
  sentinels: 3
  sentinelResources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 128Mi}

cluster:
  shards: 3
  # In each shard, besides its primary.
  replicas: 1

tls:
  enabled: true
  # Holds tls.crt, tls.key and ca.crt. With neither this nor an issuer, the chart makes a certificate.
  existingSecret: ""
  # A cert-manager issuer, such as {name: my-ca, kind: ClusterIssuer}.
  issuerRef: {}
  # More names and addresses for a certificate that the chart makes or asks for.
  extraNames: []
  extraAddresses: []
  # Whether clients need a certificate: "no", "optional" or "yes".
  authClients: "no"

auth:
  enabled: true
  # Without it, the chart makes random values.
  existingSecret: ""
  passwordKey: password
  # Needed with Sentinels only.
  sentinelPasswordKey: sentinel-password
  # Guards actions over HTTP. Needed by the scale Jobs, so not in standalone mode.
  tokenKey: token
  # A Secret whose key users.acl is the one source of users.
  aclSecret: ""

persistence:
  enabled: true
  size: 8Gi
  sentinelSize: 1Gi
  # null is the cluster's default class.
  storageClass: null

# Keeps the label redis-agent/role true on each pod, and records Events. It needs access to the API.
# auto is on in replication mode only, whose primary and replicas Services select by it.
roleLabel: auto

# The Services for clients.
service:
  type: ClusterIP
  annotations: {}

# Lets clients outside Kubernetes follow a cluster's redirects.
external:
  # none, NodePort, LoadBalancer or hostNetwork.
  type: none
  # NodePort: each pod gets two ports from here up, and each shard 20.
  firstNodePort: 30100
  # Announces POD.<domain>, on servers that can announce a name.
  domain: ""
  # LoadBalancer: the address of each pod's balancer, by pod name. Needed without a domain, and beats it.
  addresses: {}
  # For each pod's Service. {pod} stands for the pod's name.
  annotations: {}

# The Jobs that make members leave before their pods go, and bring back those wanted again.
scale:
  enabled: true
  # Any image with sh, sleep and tr. The default is redis.image.
  image: ""
  timeoutSeconds: 3600
  # For the Jobs' pods, such as those that keep a service mesh's sidecar from running forever.
  podAnnotations: {}

rollout:
  # Lets a Job delete the failing pods that a rolling update would never reach.
  replaceStuckPods: true
  # Goes ahead with an upgrade that deletes the only serving copy of some data. Unset it afterwards.
  force: false

placement:
  # Keeps a shard's pods, and the Sentinels, on different nodes: preferred, required or none.
  antiAffinity: preferred

disruptionBudget:
  enabled: true
  maxUnavailable: 1
  # In cluster mode, one budget for each shard. With false, one pod of the whole cluster goes at a time.
  perShard: true
  # AlwaysAllow or IfHealthyBudget, which lets two unready pods block every eviction.
  unhealthyPodEvictionPolicy: AlwaysAllow

# A primary hands over within this time, which may include a wait for the cluster's voters.
terminationGracePeriodSeconds: 120

livenessProbe: {periodSeconds: 20, timeoutSeconds: 15, failureThreshold: 3, terminationGracePeriodSeconds: 10}
readinessProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 3}

# Any user will do. Set the three IDs to null where the platform picks them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

podLabels: {}
podAnnotations: {}
# Merged over every pod's spec: nodeSelector, tolerations, imagePullSecrets, priorityClassName...
# Its containers, initContainers and volumes are added to the chart's, or merged with them by name.
podSpec: {}
