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
  {{- /* A service mesh secures only the ports that a headless Service declares. */}}
  ports:
    - {name: agent, port: 9121, appProtocol: tcp}
    - {name: redis, port: 6379, appProtocol: tcp}
    {{- if eq .Values.mode "cluster" }}
    - {name: bus, port: 16379, appProtocol: tcp}
    {{- else if include "redis-agent.hasSentinels" . }}
    - {name: sentinel, port: 26379, appProtocol: tcp}
    {{- end }}

{{- $server := include "redis-agent.serverLabels" . | fromYaml }}
{{- $selectors := dict }}
{{- $internal := "" }}
{{- if ne .Values.mode "replication" }}
  {{- $_ := set $selectors $name $server }}
{{- else if include "redis-agent.hasRoleLabel" . }}
  {{- $_ := set $selectors (printf "%s-primary" $name) (merge (dict "redis-agent/role" "primary") $server) }}
  {{- $_ := set $selectors (printf "%s-replicas" $name) (merge (dict "redis-agent/role" "replica") $server) }}
  {{- /* The name of standalone mode leads to the primary. It gets no load balancer that it never had. */}}
  {{- $existing := lookup "v1" "Service" .Release.Namespace $name }}
  {{- if or (not $existing) (eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $existing) "redis-agent") }}
    {{- $_ := set $selectors $name (get $selectors (printf "%s-primary" $name)) }}
    {{- if eq (dig "spec" "type" "ClusterIP" $existing) "ClusterIP" }}{{ $internal = $name }}{{ end }}
  {{- end }}
{{- end }}
{{- range $service, $selector := $selectors }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  labels: {{- include "redis-agent.labels" $ | nindent 4 }}
  annotations: {{ eq $service $internal | ternary dict $.Values.service.annotations | toJson }}
spec:
  type: {{ eq $service $internal | ternary "ClusterIP" $.Values.service.type }}
  {{- if eq (get $selector "redis-agent/role") "primary" }}
  {{- /* The label alone decides. A primary serves while it drains, and without its sidecar. */}}
  publishNotReadyAddresses: true
  {{- end }}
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
