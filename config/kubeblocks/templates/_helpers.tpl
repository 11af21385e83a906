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
