{{- $name := include "redis-agent.name" . -}}
{{- $values := (include "redis-agent.newerValues" . | fromJson).service -}}
apiVersion: v1
kind: Service
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (print $name "-headless")) | nindent 2 }}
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
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $service "annotations" (eq $service $internal | ternary dict $values.annotations)) | nindent 2 }}
spec:
  {{- $type := eq $service $internal | ternary "ClusterIP" $values.type }}
  type: {{ $type }}
  {{- if and (eq $type "LoadBalancer") $values.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson $values.loadBalancerSourceRanges }}
  {{- end }}
  {{- if eq (get $selector "redis-agent/role") "primary" }}
  {{- /* The label alone decides. A primary serves while it drains, and without its sidecar. */}}
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    {{- $isForWrites := eq $service (eq $.Values.mode "replication" | ternary (print $name "-primary") $name) }}
    {{- $nodePort := and $isForWrites (ne $type "ClusterIP") $values.nodePort }}
    - {name: redis, port: {{ int $values.port }}, targetPort: 6379{{ with $nodePort }}, nodePort: {{ int . }}{{ end }}}
{{- end }}

{{- if include "redis-agent.hasSentinels" . }}
---
apiVersion: v1
kind: Service
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (print $name "-sentinel")) | nindent 2 }}
spec:
  selector:
    {{- include "redis-agent.labels" . | nindent 4 }}
    app.kubernetes.io/component: sentinel
  ports:
    - {name: sentinel, port: {{ int $values.sentinelPort }}, targetPort: 26379}
{{- end }}

{{- if include "redis-agent.hasPodServices" . }}
{{- $nodePorts := eq .Values.external.type "NodePort" }}
{{- range include "redis-agent.members" . | fromJsonArray }}
---
apiVersion: v1
kind: Service
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" .pod "annotations" (toJson $.Values.external.annotations | replace "{pod}" .pod | fromJson)) | nindent 2 }}
spec:
  type: {{ $.Values.external.type }}
  {{- if and (eq $.Values.external.type "LoadBalancer") $values.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson $values.loadBalancerSourceRanges }}
  {{- end }}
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
