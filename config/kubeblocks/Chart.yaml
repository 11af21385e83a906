apiVersion: v2
name: redis-agent-addon
description: A KubeBlocks addon that runs Redis under redis-agent, beside the stock Redis addon
type: application
version: 0.3.0
appVersion: 0.1.0
annotations:
  addon.kubeblocks.io/kubeblocks-version: ">=1.0.2"
  addon.kubeblocks.io/model: key-value
