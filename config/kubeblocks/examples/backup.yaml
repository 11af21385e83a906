# Backs up the Cluster of standalone.yaml to the default BackupRepo.
apiVersion: dataprotection.kubeblocks.io/v1alpha1
kind: Backup
metadata:
  name: first
spec:
  # CLUSTER-redis-backup-policy, or CLUSTER-shard-backup-policy for shards.
  backupPolicyName: standalone-redis-backup-policy
  backupMethod: datafile
  deletionPolicy: Delete
