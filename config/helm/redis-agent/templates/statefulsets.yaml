{{- range $set := include "redis-agent.sets" . | fromJsonArray }}
{{- $selector := include "redis-agent.labels" $ | fromYaml | merge (dict "app.kubernetes.io/component" $set.component) }}
{{- with $set.shard }}{{ $_ := set $selector "redis-agent/shard" . }}{{ end }}
{{- $pod := dict "root" $ "component" $set.component "selector" $selector }}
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
  template:
    metadata:
      labels: {{- merge (dict) $selector $.Values.podLabels | toYaml | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: redis
        redis-agent/settings: {{ include "redis-agent.fixedSettings" $pod | sha256sum | quote }}
        {{- with $.Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec: {{- mergeOverwrite (include "redis-agent.podSpec" $pod | fromYaml) $.Values.podSpec | toYaml | nindent 6 }}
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
