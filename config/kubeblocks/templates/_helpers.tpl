{{/* Takes the root context and a name. */}}
{{- define "addon.metadata" -}}
{{- $ := first . -}}
name: {{ last . }}
labels:
  app.kubernetes.io/name: {{ $.Chart.Name }}
  app.kubernetes.io/instance: {{ $.Release.Name }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
annotations:
  kubeblocks.io/crd-api-version: apps.kubeblocks.io/v1
  {{- /* Else a changed `accounts` would make the definition unavailable to every Cluster. */}}
  apps.kubeblocks.io/skip-immutable-check: "true"
{{- end }}

{{/* A changed definition restarts the pods that use it, so each release adds its own and keeps the old. */}}
{{- define "addon.versioned" -}}
{{- $ := first . -}}
{{ include "addon.metadata" (list $ (printf "redis-agent-%s-%s" (last .) $.Chart.Version)) }}
  helm.sh/resource-policy: keep
{{- end }}

{{/* The row of files/releases.yaml for `kubeblocksVersion`, else for the KubeBlocks that is installed. */}}
{{- define "addon.release" -}}
{{- $rows := .Files.Get "files/releases.yaml" | fromYamlArray }}
{{- $asked := .Values.kubeblocksVersion | toString | trim }}
{{- $found := dict }}
{{- $what := printf "KubeBlocks %s" $asked }}
{{- if $asked }}
  {{- if not (regexMatch `^v?\d+\.\d+\.\d+([-+].+)?$` $asked) }}
    {{- fail (printf "kubeblocksVersion %q is not a full version; write it as 1.0.2, or leave it empty" $asked) }}
  {{- end }}
  {{- $version := semver $asked }}
  {{- range $rows }}
    {{- if and (ge ($version.Compare (semver .from)) 0) (lt ($version.Compare (semver .before)) 0) }}{{ $found = . }}{{ end }}
  {{- end }}
{{- else if lookup "v1" "Namespace" "" "kube-system" }}
  {{- $fields := include "addon.fields" . | fromYamlArray }}
  {{- $what = "the KubeBlocks in this cluster" }}
  {{- range $rows }}{{ if deepEqual .fields $fields }}{{ $found = . }}{{ end }}{{ end }}
{{- else }}
  {{- /* `helm template` sees no cluster. */}}
  {{- $found = last $rows }}
{{- end }}
{{- if not $found }}
  {{- $firsts := list }}
  {{- range $rows }}{{ $firsts = append $firsts .from }}{{ end }}
  {{- fail (printf "%s is not supported; upgrade it to one of %s, or a later release of the same minor version" $what (join ", " $firsts)) }}
{{- end }}
{{- toYaml $found }}
{{- end }}

{{/* Which of the telling fields the installed CRDs have. They carry no version. */}}
{{- define "addon.fields" -}}
{{- $specs := dict }}
{{- range $kind := list "componentdefinitions" "shardingdefinitions" }}
  {{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" (print $kind ".apps.kubeblocks.io") }}
  {{- range dig "spec" "versions" list $crd }}
    {{- if eq .name "v1" }}{{ $_ := set $specs $kind .schema.openAPIV3Schema.properties.spec.properties }}{{ end }}
  {{- end }}
  {{- if not (hasKey $specs $kind) }}
    {{- fail (printf "this cluster has no CRD %s.apps.kubeblocks.io/v1; install KubeBlocks 1.0.2 or later first" $kind) }}
  {{- end }}
{{- end }}
{{- $component := $specs.componentdefinitions }}
{{- $all := merge dict $component $specs.shardingdefinitions.lifecycleActions.properties.shardRemove.properties
  $component.systemAccounts.items.properties $component.configs.items.properties }}
{{- $has := list }}
{{- range list "podUpgradePolicy" "targetShardSelector" "passwordConfig" "reconfigure" }}
  {{- if hasKey $all . }}{{ $has = append $has . }}{{ end }}
{{- end }}
{{- toYaml $has }}
{{- end }}

{{/* files/parameters.yaml and `extraParameters`, as the CUE that KubeBlocks checks a request by. */}}
{{- define "addon.parameters" -}}
#RedisParameter: {
{{- range $type, $names := .Files.Get "files/parameters.yaml" | fromYaml }}
{{- range $names }}
  {{ quote . }}?: {{ hasPrefix "=~" $type | ternary "string & " "" }}{{ $type }}
{{- end }}
{{- end }}
{{- range .Values.extraParameters }}
  {{ quote . }}?: string
{{- end }}
  ...
}

configuration: #RedisParameter & {}
{{- end }}
