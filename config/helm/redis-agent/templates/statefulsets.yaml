{{- range $set := include "redis-agent.sets" . | fromJsonArray }}
{{- $selector := include "redis-agent.selector" (dict "root" $ "set" $set) | fromJson }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $set.name }}
  labels: {{- toYaml $selector | nindent 4 }}
spec:
  serviceName: {{ include "redis-agent.name" $ }}-headless
  replicas: {{ $.Values.stopped | ternary 0 (int $set.size) }}
  {{- /* A start gate waits for its peers, so an ordered start would never end. */}}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template: {{- include "redis-agent.podTemplate" (dict "root" $ "set" $set) | nindent 4 }}
  {{- if $.Values.persistence.enabled }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: {{ eq $set.component "sentinel" | ternary $.Values.persistence.sentinelSize $.Values.persistence.size }}
        {{- if kindIs "string" $.Values.persistence.storageClass }}
        storageClassName: {{ quote $.Values.persistence.storageClass }}
        {{- end }}
  {{- end }}
{{- end }}
