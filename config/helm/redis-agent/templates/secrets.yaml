{{- /* What the chart generates, it looks up first, so that an upgrade keeps it. */}}
{{- $volumes := include "redis-agent.secretVolumes" (dict "root" . "component" "server") | fromJson }}
{{- /* If the volumes outlive an uninstall, the password and the CA that clients have must too. */}}
{{- $persistence := (include "redis-agent.newerValues" . | fromJson).persistence }}
{{- $isKept := and $persistence.enabled (or (not (empty $persistence.existingClaim)) (eq $persistence.whenDeleted "Retain")) }}
{{- $annotations := $isKept | ternary (dict "helm.sh/resource-policy" "keep") dict }}
{{- if and $volumes.auth (not .Values.auth.existingSecret) }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $volumes.auth | dig "data" dict }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $volumes.auth "annotations" $annotations) | nindent 2 }}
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
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" (include "redis-agent.name" $)) | nindent 2 }}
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
metadata: {{- include "redis-agent.metadata" (dict "root" $ "name" $volumes.tls "annotations" $annotations) | nindent 2 }}
data: {{- toYaml $files | nindent 2 }}
{{- end }}
