# standalone is one server, replication is a primary with replicas, and cluster is a Redis Cluster.
mode: standalone

# The name of every object starts with this. The default is the release's name.
name: ""
clusterDomain: cluster.local

# true stops every pod and keeps the volumes. You need that to turn TLS on or off, except in standalone mode.
stopped: false

redis:
  # Any image of Redis 6.2 or later, or of Valkey 7.2 or later.
  image: docker.io/library/redis:8.8.0
  # Lines of redis.conf. A change applies without a restart where the server allows it.
  config: ""
  # maxmemory defaults to 70% of the memory limit.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 256Mi}
  # Like podSpec below, but only for the data pods.
  podSpec: {}

agent:
  image: redis-agent:0.1.0
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 64Mi}
  # More settings for the agent, such as `password_grace: 30m`. docs/settings.md lists them.
  # A change restarts the pods one by one.
  settings: {}

imagePullPolicy: IfNotPresent
global:
  # Replaces the registry of redis.image, agent.image and scale.image, so that they come from your mirror.
  imageRegistry: ""

replication:
  # The number of replicas besides the primary.
  replicas: 2
  # The primary refuses writes while fewer replicas are connected. 0 turns that off.
  minReplicasToWrite: 0
  # true fails over by a Kubernetes Lease and runs no Sentinels. One replica is enough for that.
  lease: false
  # 0, 3, 5 or 7. With neither Sentinels nor the Lease you can switch over by hand, but there is no automatic failover.
  sentinels: 3
  # Lines of sentinel.conf.
  sentinelConfig: ""
  sentinelResources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 128Mi}
  # Like podSpec below, but only for the Sentinels.
  sentinelPodSpec: {}

cluster:
  shards: 3
  # The number of replicas in each shard, besides its primary.
  replicas: 1
  # Lets the sidecars read these pods' IPs from the API, so that a cluster whose pods all restart need not wait 30 s for DNS.
  podLookup: true

tls:
  enabled: true
  # A Secret with tls.crt, tls.key and ca.crt. With neither this nor an issuer, the chart generates a certificate.
  existingSecret: ""
  # A cert-manager issuer, such as {name: my-ca, kind: ClusterIssuer}.
  issuerRef: {}
  # More DNS names and IP addresses for the certificate, unless it comes from existingSecret.
  extraNames: []
  extraAddresses: []
  # Whether clients need a certificate: "no", "optional" or "yes".
  authClients: "no"

auth:
  enabled: true
  # A Secret with the password. Without one, the chart generates a password. Under Argo CD you must name one.
  existingSecret: ""
  passwordKey: password
  # The Sentinels' password. If your Secret lacks this key, they use the same password as the servers.
  sentinelPasswordKey: sentinel-password
  # The bearer token for actions over HTTP. If your Secret lacks this key, the password is the token.
  tokenKey: token
  # A Secret whose key users.acl defines all ACL users.
  aclSecret: ""

persistence:
  enabled: true
  # Kubernetes cannot change these four on a running release. docs/resize.md shows what to do.
  size: 8Gi
  sentinelSize: 1Gi
  # null is the cluster's default class.
  storageClass: null
  annotations: {}
  # In standalone mode, a claim of your own to use as the data volume.
  existingClaim: ""
  # Retain or Delete: what happens to the claims when you uninstall, and when you scale in.
  # An uninstall that keeps the claims also keeps the generated password and certificate.
  whenDeleted: Retain
  whenScaled: Retain

backup:
  # Turns backups on: s3://bucket/prefix, gs://bucket/prefix or az://container/prefix.
  url: ""
  # A cron expression, in UTC. With "", a backup is taken only when you ask for one.
  schedule: "0 3 * * *"
  # A number of backups, or an age such as 30d. With "", none is ever deleted.
  keep: 14
  # For S3: the endpoint of a store other than AWS, such as https://minio.storage:9000, and the region.
  endpoint: ""
  region: ""
  # A Secret whose keys are the cloud's variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and
  # ca.crt for a private CA. For workload identity, set serviceAccount.annotations instead.
  existingSecret: ""
  # true asks the cloud's metadata address for credentials, as GKE's workload identity and a node's role need.
  instanceCredentials: false
  # age public keys. With any, backups are encrypted before they are uploaded.
  recipients: []
  # A Secret whose key identity holds an age secret key. Only a restore and `backups --verify` need it.
  identitySecret: ""

restore:
  # A new release starts with this data: the newest backup under a backup.url, one backup, or a list of RDB files.
  # Existing data is never overwritten, so you can leave this set.
  url: ""
  # A Secret with the credentials for that URL. The default is backup.existingSecret.
  existingSecret: ""

source:
  # To migrate from a running Redis, give its address: redis://host:6379, or rediss://host:6379 for TLS.
  # A new release replicates from it, and is read-only until you run `redis-agent cutover`.
  url: ""
  user: ""
  # A Secret with the source's password.
  existingSecret: ""
  passwordKey: password
  # A Secret whose key ca.crt is the CA of a rediss:// source.
  caSecret: ""

serviceAccount:
  # For the data pods' service account, such as eks.amazonaws.com/role-arn.
  annotations: {}

# Keeps the label redis-agent/role correct on each pod, and records Events. The chart grants the RBAC permissions for that.
# auto is on only in replication mode, where the primary and replicas Services select pods by this label.
roleLabel: auto

# The Services for clients.
service:
  type: ClusterIP
  port: 6379
  sentinelPort: 26379
  # A fixed node port for the Service that clients write to. 0 lets Kubernetes choose.
  nodePort: 0
  # The address ranges that may connect to a load balancer, including those of `external`.
  loadBalancerSourceRanges: []
  annotations: {}

# Lets clients outside Kubernetes follow a cluster's redirects.
external:
  # none, NodePort, LoadBalancer or hostNetwork.
  type: none
  # With NodePort, each pod gets two ports from here up, and each shard a block of 20.
  firstNodePort: 30100
  # Each pod announces POD.<domain>, if its server can announce a name.
  domain: ""
  # With LoadBalancer, the address of each pod's balancer, by pod name. It is required without a domain, and overrides one.
  addresses: {}
  # For each pod's Service. {pod} stands for the pod's name.
  annotations: {}

networkPolicy:
  # true blocks all incoming traffic, except from the release's own pods and from the two lists below.
  enabled: false
  # Who may connect to Redis and Sentinel, as a NetworkPolicy's `from`. The default is every pod of this namespace.
  clients: [{podSelector: {}}]
  # Who may reach the agent's port, for metrics. The default is every pod of the cluster.
  monitoring: [{namespaceSelector: {}}]

# These two need the Prometheus Operator. Set the labels that your Prometheus selects by.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar. One dashboard shows all releases, so turn it on in only one.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# The Jobs that move data off a member before it is scaled in, and bring it back when it is scaled out again.
scale:
  enabled: true
  # Any image with sh, sleep and tr. The default is redis.image.
  image: ""
  timeoutSeconds: 3600
  # For the Jobs' pods. Use them to turn off a service mesh's sidecar, which would keep a Job from finishing.
  podAnnotations: {}
  # Like podSpec below, but only for the Jobs and `helm test`.
  podSpec: {}

rollout:
  # Lets a Job delete failing pods that a rolling update would otherwise wait for forever.
  replaceStuckPods: true
  # true allows an upgrade that restarts the only ready pod of a shard, which is an outage. Set it back afterwards.
  force: false

placement:
  # Keeps a shard's pods, and the Sentinels, on different nodes: preferred, required or none.
  antiAffinity: preferred

disruptionBudget:
  enabled: true
  maxUnavailable: 1
  # In cluster mode, true makes one budget for each shard. With false, one pod of the whole cluster is evicted at a time.
  perShard: true
  # AlwaysAllow, or IfHealthyBudget, with which two unready pods block every eviction.
  unhealthyPodEvictionPolicy: AlwaysAllow

# A primary must hand its role over and save its data within this time.
terminationGracePeriodSeconds: 120

livenessProbe: {periodSeconds: 20, timeoutSeconds: 15, failureThreshold: 3, terminationGracePeriodSeconds: 10}
readinessProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 3}

# The pods can run as any user. Set the three IDs to null where the platform picks them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# For every object and every pod. A change restarts the pods.
commonLabels: {}
commonAnnotations: {}
# For the pods only.
podLabels: {}
podAnnotations: {}
# Merged over the spec of every pod: nodeSelector, tolerations, imagePullSecrets, priorityClassName and so on.
# Its containers, initContainers and volumes are added to the chart's, or merged with them by name.
podSpec: {}

# Added to the data pods. The variables and the mounts go to both the server's container and the sidecar.
extraContainers: []
extraInitContainers: []
extraVolumes: []
extraVolumeMounts: []
extraEnv: []
# More objects for the release, each a map or a string. They may use Helm's template syntax.
extraObjects: []
