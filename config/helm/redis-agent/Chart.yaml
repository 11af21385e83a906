apiVersion: v2
name: redis-agent
description: Redis or Valkey from a stock image, standalone, replicated or as a cluster, looked after by redis-agent
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
