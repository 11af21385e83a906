{{- $name := include "redis-agent.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-headless
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
spec:
  clusterIP: None
  {{- /* Members must find each other before any of them can be ready. */}}
  publishNotReadyAddresses: true
  selector: {{- include "redis-agent.labels" . | nindent 4 }}
  ports:
    - {name: agent, port: 9121}

{{- $server := include "redis-agent.serverLabels" . | fromYaml }}
{{- $selectors := dict }}
{{- if ne .Values.mode "replication" }}
  {{- $_ := set $selectors $name $server }}
{{- else if include "redis-agent.hasRoleLabel" . }}
  {{- $_ := set $selectors (printf "%s-primary" $name) (merge (dict "redis-agent/role" "primary") $server) }}
  {{- $_ := set $selectors (printf "%s-replicas" $name) (merge (dict "redis-agent/role" "replica") $server) }}
{{- end }}
{{- range $service, $selector := $selectors }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  labels: {{- include "redis-agent.labels" $ | nindent 4 }}
  annotations: {{ toJson $.Values.service.annotations }}
spec:
  type: {{ $.Values.service.type }}
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
{{- end }}

{{- if include "redis-agent.hasSentinels" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-sentinel
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "redis-agent.labels" . | nindent 4 }}
    app.kubernetes.io/component: sentinel
  ports:
    - {name: sentinel, port: 26379}
{{- end }}

{{- if include "redis-agent.hasPodServices" . }}
{{- $nodePorts := eq .Values.external.type "NodePort" }}
{{- range include "redis-agent.members" . | fromJsonArray }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .pod }}
  labels: {{- include "redis-agent.labels" $ | nindent 4 }}
  annotations: {{ toJson $.Values.external.annotations | replace "{pod}" .pod }}
spec:
  type: {{ $.Values.external.type }}
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ .pod }}
  ports:
    - {name: redis, port: 6379{{ if $nodePorts }}, nodePort: {{ int .nodePort }}{{ end }}}
    {{- /* Peers use the bus at the announced address. Under a name alone, that stays the pod's. */}}
    {{- if or $nodePorts (hasKey $.Values.external.addresses .pod) }}
    - {name: bus, port: 16379{{ if $nodePorts }}, nodePort: {{ add1 .nodePort }}{{ end }}}
    {{- end }}
{{- end }}
{{- end }}
