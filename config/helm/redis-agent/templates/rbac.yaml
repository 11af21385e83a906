{{- $name := include "redis-agent.name" . }}
{{- $accounts := dict }}
{{- $annotations := (include "redis-agent.newerValues" . | fromJson).serviceAccount.annotations }}
{{- if $annotations }}{{ $_ := set $accounts $name list }}{{ end }}
{{- $members := list }}
{{- range include "redis-agent.members" . | fromJsonArray }}{{ $members = append $members .pod }}{{ end }}
{{- if include "redis-agent.hasRoleLabel" . }}
  {{- $_ := set $accounts $name (list
    (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "patch") "resourceNames" $members)
    (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create"))) }}
{{- end }}
{{- if include "redis-agent.looksUpPods" . }}
  {{- $rule := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get") "resourceNames" $members }}
  {{- $_ := set $accounts $name (append (get $accounts $name | default list) $rule) }}
{{- end }}
{{- if include "redis-agent.hasLease" . }}
  {{- /* `update` and `create` let the primary write a deleted Lease anew. */}}
  {{- $rule := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "patch" "update" "create") "resourceNames" (list $name) }}
  {{- $_ := set $accounts $name (append (get $accounts $name | default list) $rule) }}
{{- end }}
{{- if include "redis-agent.replacesStuckPods" . }}
  {{- $sets := list }}
  {{- $pods := list }}
  {{- range $set := include "redis-agent.sets" . | fromJsonArray }}
    {{- $sets = append $sets $set.name }}
    {{- range until (int $set.size) }}{{ $pods = append $pods (printf "%s-%d" $set.name .) }}{{ end }}
  {{- end }}
  {{- $_ := set $accounts (printf "%s-rollout" $name) (list
    (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get" "delete") "resourceNames" $pods)
    (dict "apiGroups" (list "apps") "resources" (list "statefulsets") "verbs" (list "get") "resourceNames" $sets)) }}
{{- end }}
{{- range $account, $rules := $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $account "annotations" (eq $account $name | ternary $annotations dict)) | nindent 2 }}
automountServiceAccountToken: false
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $account) | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $account) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
