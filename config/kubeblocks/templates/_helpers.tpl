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
{{- end }}

{{/* A definition cannot change while a Cluster uses it, so each release adds its own and keeps the old. */}}
{{- define "addon.versioned" -}}
{{- $ := first . -}}
{{ include "addon.metadata" (list $ (printf "redis-agent-%s-%s" (last .) $.Chart.Version)) }}
  helm.sh/resource-policy: keep
{{- end }}
