# The KubeBlocks addon with the test images, under the versions that its examples name.
agentImage: localhost/redis-agent:test
versions:
  7.2.4: localhost/redis-7.2.4:test
  8.8.0: localhost/redis-8.8.0:test
