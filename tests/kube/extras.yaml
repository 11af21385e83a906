# The values by which a user extends the chart. `chart` renders them, and `extras` runs them.
commonLabels: {team: data}
commonAnnotations: {owner: platform}
redis:
  podSpec: {hostAliases: [{ip: 127.0.0.1, hostnames: [server]}]}
replication:
  sentinelConfig: acllog-max-len 77
  sentinelPodSpec: {hostAliases: [{ip: 127.0.0.1, hostnames: [sentinel]}]}
scale:
  podSpec: {hostAliases: [{ip: 127.0.0.1, hostnames: [job]}]}
service: {port: 7000, sentinelPort: 27000}
persistence: {annotations: {snapshots: daily}, whenDeleted: Delete}
networkPolicy: {enabled: true}
dashboard: {enabled: true}

extraVolumes:
  - {name: extra, emptyDir: {}}
extraVolumeMounts: &mounts
  - {name: extra, mountPath: /extra}
extraEnv:
  - {name: GREETING, valueFrom: {configMapKeyRef: {name: r-extra, key: greeting}}}
extraInitContainers:
  - name: extra-init
    image: localhost/busybox:test
    command: [touch, /extra/init]
    volumeMounts: *mounts
    securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
extraContainers:
  - name: extra
    image: localhost/busybox:test
    command: [sh, -c, "trap exit TERM; touch /extra/container; sleep 3600 & wait"]
    volumeMounts: *mounts
    securityContext: *restricted
extraObjects:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: "{{ .Release.Name }}-extra"}
    data: {greeting: "hello from {{ .Release.Name }}"}
  - |
    apiVersion: v1
    kind: ServiceAccount
    metadata: {name: {{ .Release.Name }}-extra}
