{{- $release := include "addon.release" . | fromYaml }}
{{- range $kind, $spec := (.Files.Get "files/definitions.yaml" | fromYaml).components }}
{{- $definition := printf "redis-agent-%s-%s" $kind $.Chart.Version }}
{{- $vars := list }}
{{- range $spec.vars }}{{ $vars = concat $vars . }}{{ end }}
{{- $_ := set $spec "vars" $vars }}

{{- range $name, $rules := ternary dict $.Values.accounts (eq $kind "sentinel") }}
{{- $set := printf "ACL SETUSER ${KB_ACCOUNT_NAME} reset on >${KB_ACCOUNT_PASSWORD} %s" $rules }}
{{- $statement := dict "create" $set "update" $set "delete" "ACL DELUSER ${KB_ACCOUNT_NAME}" }}
{{- $account := dict "name" $name "statement" $statement "passwordConfig" (first $spec.systemAccounts).passwordConfig }}
{{- $_ = set $spec "systemAccounts" (append $spec.systemAccounts $account) }}
{{- end }}

{{- range $spec.systemAccounts }}
{{- $policy := .passwordConfig }}
{{- $_ = set (unset . "passwordConfig") $release.passwordField $policy }}
{{- end }}
{{- if not $release.exclusiveRoles }}
{{- range $spec.roles }}{{ $_ = unset . "isExclusive" }}{{ end }}
{{- end }}
{{- if and $spec.roles (not $release.roleEpoch) }}
{{- $probe := $spec.lifecycleActions.roleProbe.exec }}
{{- $_ = set $probe "command" (without $probe.command "--epoch") }}
{{- end }}
{{- if $release.shardRemove }}
{{- $_ = unset $spec.lifecycleActions "preTerminate" }}
{{- else }}
{{- /* With it, the variables of a leaving shard cannot be resolved, and preTerminate never runs. */}}
{{- range $spec.vars }}
{{- $_ = unset (dig "valueFrom" "componentVarRef" "multipleClusterObjectOption" dict .) "requireAllComponentObjects" }}
{{- end }}
{{- end }}

{{- $_ = set (first $spec.scripts) "template" (printf "redis-agent-lists-%s" $.Chart.Version) }}
{{- $_ = set (first $spec.scripts) "namespace" $.Release.Namespace }}

{{- range $spec.configs }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "addon.versioned" (list $ $kind) | nindent 2 }}
data:
  redis.conf: |
    {{- $.Files.Get (print "files/" .template) | trim | nindent 4 }}
---
apiVersion: parameters.kubeblocks.io/v1alpha1
kind: ParametersDefinition
metadata:
  {{- include "addon.versioned" (list $ $kind) | nindent 2 }}
spec:
  {{- if $release.reconfigure }}
  componentDef: {{ $definition }}
  templateName: {{ .name }}
  fileFormatConfig: {format: redis}
  {{- else }}
  {{- /* The agent applies the mounted file by itself. */}}
  reloadAction: {autoTrigger: {processName: redis-server}}
  {{- end }}
  fileName: redis.conf
  staticParameters:
    {{- $.Files.Get "files/static-parameters.yaml" | fromYamlArray | toYaml | nindent 4 }}
  parametersSchema:
    topLevelKey: RedisParameter
    cue: |
      {{- include "addon.parameters" $ | nindent 6 }}
{{- if not $release.reconfigure }}
{{- $_ = unset . "reconfigure" }}
---
apiVersion: parameters.kubeblocks.io/v1alpha1
kind: ParamConfigRenderer
metadata:
  {{- include "addon.versioned" (list $ $kind) | nindent 2 }}
spec:
  componentDef: {{ $definition }}
  parametersDefs: [{{ $definition }}]
  configs: [{name: redis.conf, templateName: {{ .name }}, fileFormatConfig: {format: redis}}]
{{- end }}
{{- $_ = set . "template" $definition }}
{{- $_ = set . "namespace" $.Release.Namespace }}
{{- end }}
---
apiVersion: apps.kubeblocks.io/v1
kind: ComponentDefinition
metadata:
  {{- include "addon.versioned" (list $ $kind) | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
---
apiVersion: apps.kubeblocks.io/v1
kind: ComponentVersion
metadata:
  {{- include "addon.metadata" (list $ (print "redis-agent-" $kind)) | nindent 2 }}
spec:
  compatibilityRules:
    - compDefs: [redis-agent-{{ $kind }}]
      releases: {{ keys $.Values.versions | sortAlpha | toJson }}
  releases:
    {{- range $version, $image := $.Values.versions }}
    - name: {{ $version | quote }}
      serviceVersion: {{ $version | quote }}
      images:
        init-agent: {{ $.Values.agentImage | quote }}
        {{- range concat (rest $spec.runtime.initContainers) $spec.runtime.containers }}
        {{ .name }}: {{ $image | quote }}
        {{- end }}
        # In the server's image, actions run as the user that can enter run_dir.
        {{- range keys $spec.lifecycleActions | sortAlpha }}
        {{ . }}: {{ $image | quote }}
        {{- end }}
    {{- end }}
{{- end }}
