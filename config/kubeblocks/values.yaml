# The release of KubeBlocks, such as 1.0.2. Left empty, it is detected from the cluster. Set it where
# Helm sees no cluster, as under Argo CD or `helm template`, which otherwise render for the newest.
kubeblocksVersion: ""

# The agent's image, built from the Dockerfile at the root of the repository.
agentImage: redis-agent:0.1.0

# Each `serviceVersion` that a Cluster may ask for, with its stock image. The agent reads the real
# version from the binary, so one definition serves them all. To keep the modules of an existing
# 6.x or 7.x cluster, name the redis/redis-stack-server image that it runs now.
versions:
  6.2.14: docker.io/library/redis:6.2.14
  7.0.15: docker.io/library/redis:7.0.15
  7.2.4: docker.io/library/redis:7.2.4
  7.4.7: docker.io/library/redis:7.4.7
  8.8.0: docker.io/library/redis:8.8.0

# Further system accounts of the data servers, as name and ACL rules. KubeBlocks makes a Secret for each.
#   accounts:
#     app: "~app:* +@all -@dangerous"
accounts: {}

# Further directives that a Reconfiguring request may set, such as those of modules.
extraParameters: []
