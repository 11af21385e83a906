apiVersion: dataprotection.kubeblocks.io/v1alpha1
kind: ActionSet
metadata:
  {{- /* Each Backup names its ActionSet, so this name must stay, and restore.sh must read older Backups. */}}
  {{- include "addon.metadata" (list . "redis-agent-datafile") | nindent 2 }}
spec:
  backupType: Full
  backup:
    backupData:
      image: $(IMAGE)
      runOnTargetPodNode: true
      syncProgress: {enabled: true, intervalSeconds: 2}
      command:
        - bash
        - -c
        - |
          {{- .Files.Get "files/backup.sh" | trim | nindent 10 }}
  restore:
    prepareData:
      image: $(IMAGE)
      command:
        - bash
        - -c
        - |
          {{- .Files.Get "files/restore.sh" | trim | nindent 10 }}
---
apiVersion: dataprotection.kubeblocks.io/v1alpha1
kind: BackupPolicyTemplate
metadata:
  {{- include "addon.metadata" (list . "redis-agent") | nindent 2 }}
spec:
  serviceKind: Redis
  compDefs: ["^redis-agent-(standalone|replication|shard)-"]
  target: {role: secondary, fallbackRole: primary, account: default}
  backupMethods:
    {{- /* The stock addon's name, so that a converted Cluster keeps its schedule. */}}
    - name: datafile
      actionSetName: redis-agent-datafile
      snapshotVolumes: false
      targetVolumes:
        {{- /* KubeBlocks leaves out a volume that the pod lacks. */}}
        volumeMounts: [{name: data, mountPath: /data}, {name: tls, mountPath: /tls}]
      env:
        - name: IMAGE
          valueFrom:
            versionMapping:
              {{- range $version, $image := .Values.versions }}
              - {serviceVersions: [{{ quote $version }}], mappedValue: {{ quote $image }}}
              {{- end }}
  schedules:
    - {backupMethod: datafile, enabled: false, cronExpression: "0 18 * * 0", retentionPeriod: 7d}
