{{- $persistence := (include "redis-agent.newerValues" . | fromJson).persistence }}
{{- range $set := include "redis-agent.sets" . | fromJsonArray }}
{{- $selector := include "redis-agent.selector" (dict "root" $ "set" $set) | fromJson }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $set.name "labels" $selector) | nindent 2 }}
spec:
  serviceName: {{ include "redis-agent.name" $ }}-headless
  replicas: {{ $.Values.stopped | ternary 0 (int $set.size) }}
  {{- /* A start gate waits for its peers, so an ordered start would never end. */}}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template: {{- include "redis-agent.podTemplate" (dict "root" $ "set" $set) | nindent 4 }}
  {{- if and $persistence.enabled (not $persistence.existingClaim) }}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: {{ $persistence.whenDeleted }}, whenScaled: {{ $persistence.whenScaled }}}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data{{ with $persistence.annotations }}, annotations: {{ toJson . }}{{ end }}}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: {{ eq $set.component "sentinel" | ternary $persistence.sentinelSize $persistence.size }}
        {{- if kindIs "string" $persistence.storageClass }}
        storageClassName: {{ quote $persistence.storageClass }}
        {{- end }}
  {{- end }}
{{- end }}
