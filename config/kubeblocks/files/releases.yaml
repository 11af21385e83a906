# What differs between the releases of KubeBlocks. files/definitions.yaml is written for the newest.
#
#   from, before   the versions that the row is for
#   fields         the fields of its CRDs by which the row is detected
#   shardRemove    the controller calls that action. Else a leaving shard is emptied in preTerminate
#   reconfigure    a config has an action that applies it. Else a ParamConfigRenderer writes the file
#   roleEpoch      the role probe may print a number that orders its answers

- from: 1.0.2
  before: 1.1.0-0
  fields: [podUpgradePolicy]
  passwordField: passwordGenerationPolicy

- from: 1.1.0-beta.9
  before: 1.2.0-0
  fields: [podUpgradePolicy, targetShardSelector, passwordConfig]
  passwordField: passwordConfig
  exclusiveRoles: true
  shardRemove: true

- from: 1.2.0-alpha.3
  before: 1.3.0-0
  fields: [podUpgradePolicy, targetShardSelector, passwordConfig, reconfigure]
  passwordField: passwordConfig
  exclusiveRoles: true
  shardRemove: true
  reconfigure: true
  roleEpoch: true
