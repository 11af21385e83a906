{{- /* What the chart generates, it looks up first, so that an upgrade keeps it. */}}
{{- $volumes := include "redis-agent.secretVolumes" (dict "root" . "component" "server") | fromJson }}
{{- /* The volumes outlive an uninstall, so the password and the CA that clients have must too. */}}
{{- $annotations := .Values.persistence.enabled | ternary (dict "helm.sh/resource-policy" "keep") dict }}
{{- if and $volumes.auth (not .Values.auth.existingSecret) }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $volumes.auth | dig "data" dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $volumes.auth }}
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
  annotations: {{ toJson $annotations }}
data:
  {{- range list .Values.auth.passwordKey .Values.auth.sentinelPasswordKey .Values.auth.tokenKey | uniq }}
  {{ quote . }}: {{ get $kept . | default (randAlphaNum 32 | b64enc) }}
  {{- end }}
{{- end }}

{{- $names := include "redis-agent.certificateNames" . | fromJsonArray }}
{{- $addresses := include "redis-agent.certificateAddresses" . | fromJsonArray }}
{{- if and $volumes.tls .Values.tls.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ include "redis-agent.name" . }}
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
spec:
  secretName: {{ $volumes.tls }}
  issuerRef: {{ toJson .Values.tls.issuerRef }}
  commonName: {{ include "redis-agent.name" . }}
  dnsNames: {{- toYaml $names | nindent 4 }}
  ipAddresses: {{ toJson $addresses }}
  {{- /* Replication and the cluster bus present this certificate as clients. */}}
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
{{- else if and $volumes.tls (not .Values.tls.existingSecret) }}
{{- $files := lookup "v1" "Secret" .Release.Namespace $volumes.tls | dig "data" dict }}
{{- if not $files }}
  {{- $ca := genCAWithKey (printf "%s CA" (include "redis-agent.name" .)) 3650 (genPrivateKey "ecdsa") }}
  {{- $leaf := genSignedCertWithKey (include "redis-agent.name" .) $addresses $names 3650 $ca (genPrivateKey "ecdsa") }}
  {{- $files = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $volumes.tls }}
  labels: {{- include "redis-agent.labels" . | nindent 4 }}
  annotations: {{ toJson $annotations }}
data: {{- toYaml $files | nindent 2 }}
{{- end }}
