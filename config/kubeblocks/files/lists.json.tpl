{{- /* KubeBlocks renders this from the component's variables, and again when they change. */ -}}
{{- $lists := dict -}}
{{- range $name, $value := . -}}
  {{- if regexMatch "ALL_SHARDS_|_POD_FQDN_LIST$" $name -}}
    {{- $_ := set $lists $name $value -}}
  {{- end -}}
{{- end -}}
{{- toJson $lists }}
