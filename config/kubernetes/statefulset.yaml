# A plain StatefulSet of one Redis. Lines marked + are what the agent adds to one that you have.
# It expects two Secrets: redis-tls (tls.crt, tls.key, ca.crt) and redis-auth (password).
apiVersion: v1
kind: ConfigMap
metadata:
  name: redis
data:
  # + For a group, add `topology`, `group` and `peers`.
  agent.toml: |
    tls_dir = "/secrets/tls"
    password_file = "/secrets/auth/password"
    redis_config = "/etc/redis-agent/redis.conf"
  # Your own configuration, as it was.
  redis.conf: |
    maxmemory-policy noeviction
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  clusterIP: None
  publishNotReadyAddresses: true # + members must find each other before they are ready
  selector: {app: redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  replicas: 1
  # + A member waits for its peers before it starts. To change this on a live StatefulSet,
  #   delete it with --cascade=orphan and create it again.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      terminationGracePeriodSeconds: 120 # + more than drain_timeout, which is 90 s by default
      securityContext: # + all containers run as one user, whichever it is
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: install # + puts the binary where the Redis container can run it
          image: redis-agent:0.1.0
          args: [install, /agent]
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: agent, mountPath: /agent}]
        - name: agent # + the sidecar; give it no probes
          image: redis-agent:0.1.0
          args: [serve]
          restartPolicy: Always
          securityContext: *restricted
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          volumeMounts: &mounts # + the same in both containers, and never by subPath
            - {name: data, mountPath: /data}
            - {name: agent, mountPath: /agent, readOnly: true}
            - {name: run, mountPath: /run/redis-agent}
            - {name: config, mountPath: /etc/redis-agent, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: auth, mountPath: /secrets/auth, readOnly: true}
      containers:
        - name: redis
          image: docker.io/library/redis:8.8.0
          command: [/agent/redis-agent, launch] # + arguments for the server go after --
          terminationMessagePolicy: FallbackToLogsOnError # + shows why a start was refused
          securityContext: *restricted
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi}
          ports:
            - {name: redis, containerPort: 6379}
            - {name: agent, containerPort: 9121} # + probes and metrics
          # + These two replace all your probes, the startup probe too.
          readinessProbe:
            httpGet: {path: /readyz, port: agent}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            exec: {command: [/agent/redis-agent, probe, live]}
            periodSeconds: 20
            timeoutSeconds: 15
            terminationGracePeriodSeconds: 10
          lifecycle: # + hands a primary's role over, and sees the server through a clean stop
            preStop:
              exec: {command: [/agent/redis-agent, drain, --stop]}
          volumeMounts: *mounts
      volumes:
        - {name: agent, emptyDir: {}} # +
        - {name: run, emptyDir: {medium: Memory}} # +
        - {name: config, configMap: {name: redis}}
        - {name: tls, secret: {secretName: redis-tls, defaultMode: 0440}}
        - {name: auth, secret: {secretName: redis-auth, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 8Gi}}
