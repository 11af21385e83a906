{{- /* These mistakes hang the controller or replace a password, before any pod could report them. */}}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "addon.metadata" (list . "redis-agent-shard-accounts") | nindent 2 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps.kubeblocks.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [clusters]}
  variables:
    {{- /* Each sharding as its name, its definition, and whether `default` has a `secretRef`. */}}
    {{- range $name := list "object" "oldObject" }}
    - name: {{ $name }}
      expression: >-
        {{ $name }} == null ? [] : {{ $name }}.spec.?shardings.orValue([]).map(it, [
          string(it.name),
          string(it.?shardingDef.orValue({{ $name }}.spec.?clusterDef.orValue(''))),
          string(it.template.?systemAccounts.orValue([]).exists(a, a.name == 'default' && has(a.secretRef)))])
    {{- end }}
    {{- /* A Cluster that is in such a state already can still be changed and deleted. */}}
    - name: changed
      expression: variables.object.filter(it, !(it in variables.oldObject))
  validations:
    - expression: "!variables.changed.exists(it, it[1] == 'redis-agent' && it[2] == 'true')"
      message: >-
        the shards' default account has a secretRef, which KubeBlocks would replace or hang on;
        set shardingDef: redis-agent-own-secret
    - expression: "!variables.changed.exists(it, it[1] == 'redis-agent-own-secret' && it[2] == 'false')"
      message: >-
        the shards' default account has no secretRef, so each shard would get a password of its own;
        add one, or set shardingDef: redis-agent
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "addon.metadata" (list . "redis-agent-shard-accounts") | nindent 2 }}
spec:
  policyName: redis-agent-shard-accounts
  validationActions: [Deny]
{{- end }}
