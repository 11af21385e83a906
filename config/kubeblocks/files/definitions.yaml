# The specs of the four ComponentDefinitions and of the ShardingDefinition.
#
# This is plain YAML, so that the tests run the very commands and variables that are installed.
# `vars` is a list of lists, which the template joins. The names of containers, ports, Services,
# volumes and variables are the stock addon's, so an existing Cluster can switch over.
# The templates take out what a release lacks, by files/releases.yaml.
#
# `resources: {}` and `protocol: TCP` are what the controller would fill in. Without them, its
# changes conflict with the next `helm upgrade`.

parts:
  # Each also matches the stock definition, for the time that a Cluster is half converted.
  - &data-servers '^redis-(agent-replication|\d+)'
  - &sentinels '^redis-(agent-sentinel|sentinel-\d+)'
  - &shards '^redis-(agent-shard|cluster-\d+)'

  - &own-address
    - {name: CURRENT_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: CURRENT_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    - {name: CURRENT_POD_HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}

  - &common-vars
    - {name: REDIS_AGENT_PROFILE, value: kubeblocks}
    - {name: CLUSTER_NAME, valueFrom: {clusterVarRef: {clusterName: Required}}}
    - {name: TLS_ENABLED, valueFrom: {tlsVarRef: {optional: true, enabled: Optional}}}
    - {name: TLS_MOUNT_PATH, value: &tls-path /etc/pki/tls}

  # It needs no preStop hook, because `run` drains on SIGTERM.
  - &server
    command: [/tools/redis-agent, run]
    resources: {}
    env: *own-address
    volumeMounts:
      - {name: data, mountPath: /data}
      - {name: tools, mountPath: /tools}
      - {name: run, mountPath: /run/redis-agent}
      - {name: config, mountPath: /etc/conf}
      - {name: lists, mountPath: /etc/redis-agent-lists}
    readinessProbe:
      httpGet: {path: /readyz, port: http-metrics}
      periodSeconds: 2
    livenessProbe:
      exec: {command: [/tools/redis-agent, probe, live]}
      periodSeconds: 30
      timeoutSeconds: 10

  - &pod
    # Above the agent's drain_timeout of 90 s, with time left for a last save.
    terminationGracePeriodSeconds: 120
    # Else a Service named `sentinel` in the namespace would set SENTINEL_SERVICE_PORT.
    enableServiceLinks: false
    initContainers:
      - &init-agent
        name: init-agent
        args: [install, /tools]
        resources: {}
        volumeMounts: [{name: tools, mountPath: /tools}]
    volumes:
      - {name: tools, emptyDir: {}}
      - {name: run, emptyDir: {medium: Memory}}

  - &data-pod
    <<: *pod
    initContainers:
      - *init-agent
      # KubeBlocks restores a Backup onto every volume, and its Job cannot tell whose volume it fills. The agents
      # need it on one member of a group or shard, so the others drop their copy unless a server has saved over it.
      - name: init-restore
        command:
          - sh
          - -ec
          - |
            [ -e /data/restored ] || exit 0
            members=${CURRENT_SHARD_POD_FQDN_LIST:-${REDIS_POD_FQDN_LIST:?}}
            [ "${members%%.*}" = "$CURRENT_POD_NAME" ] || [ /data/dump.rdb -nt /data/restored ] || rm -f /data/dump.rdb
            rm /data/restored
        resources: {}
        env: *own-address
        volumeMounts: [{name: data, mountPath: /data}]

  - &component
    provider: redis-agent
    # A first start waits for every member's agent, so no pod may wait for another to be ready.
    podManagementPolicy: Parallel
    podUpgradePolicy: ReCreate
    updateStrategy: Serial
    minReadySeconds: 5
    tls: {volumeName: tls, mountPath: *tls-path, caFile: ca.crt, certFile: tls.crt, keyFile: tls.key}
    # With a `containerName`, a Cluster's `disableExporter` would remove the server's container.
    exporter: {scrapePath: /metrics, scrapePort: http-metrics}
    volumes: [{name: data, needSnapshot: true}]
    # This is data, not a script. Unlike one of `configs`, it changes with no effect on the pods.
    scripts: [{name: lists, template: lists.json.tpl, volumeName: lists}]
    systemAccounts:
      - name: default
        initAccount: true
        passwordConfig: {length: 24, numDigits: 6, numSymbols: 0}
        # Without one, KubeBlocks reports a changed password as an error for ever.
        statement: {update: "ACL SETUSER ${KB_ACCOUNT_NAME} >${KB_ACCOUNT_PASSWORD}"}

  # An attempt is killed at 60 s. The work goes on in the agent, and the next attempt waits for it.
  - &patient
    timeoutSeconds: 60
    retryPolicy: {maxRetries: 3}
  - &join [/tools/redis-agent, join, --wait, 55s]
  - &leave [/tools/redis-agent, leave, --wait, 55s]
  - &switchover [/tools/redis-agent, switchover, --wait, 55s]
  - &account [/tools/redis-agent, account]
  - &set [/tools/redis-agent, set]

  - &data-component
    <<: *component
    serviceKind: redis
    roles:
      - {name: primary, updatePriority: 2, isExclusive: true}
      - {name: secondary, updatePriority: 1}
    hostNetwork: {containerPorts: [{container: redis, ports: [redis, http-metrics]}]}
    services:
      - name: redis
        serviceName: redis
        roleSelector: primary
        spec: {ports: [{name: redis, port: 6379, targetPort: redis, protocol: TCP}]}
      - &node-ports
        name: redis-advertised
        serviceName: redis-advertised
        podService: true
        disableAutoProvision: true
        spec:
          # The members reach each other through these Services in order to become ready.
          <<: &unready-too {publishNotReadyAddresses: true}
          type: NodePort
          ports: &data-ports [{name: redis-advertised, port: 6379, targetPort: redis, protocol: TCP}]
      - &balancers
        name: redis-lb-advertised
        serviceName: redis-lb-advertised
        podService: true
        disableAutoProvision: true
        spec: {<<: *unready-too, type: LoadBalancer, ports: *data-ports}
    configs:
      - name: redis-replication-config
        template: redis.conf
        volumeName: config
        externalManaged: true
        reconfigure: {exec: {container: redis, command: *set, targetPodSelector: All}}
    # An action for all pods would fail beside a dead one. `Any` picks anew for each attempt.
    lifecycleActions:
      roleProbe: {periodSeconds: 1, timeoutSeconds: 3, exec: {container: redis, command: [/tools/redis-agent, role, --epoch], env: *own-address}}
      postProvision: {<<: *patient, preCondition: RuntimeReady, exec: {container: redis, command: *join}}
      switchover: {<<: *patient, exec: {container: redis, command: *switchover}}
      memberJoin: {<<: *patient, exec: {container: redis, command: *join}}
      memberLeave: {<<: *patient, exec: {container: redis, command: *leave, targetPodSelector: Any}}
      accountProvision: {exec: {container: redis, command: *account, targetPodSelector: All}}
    runtime:
      <<: *data-pod
      containers:
        - <<: *server
          name: redis
          ports: [{name: redis, containerPort: 6379, protocol: TCP}, &agent-port {name: http-metrics, containerPort: 9121, protocol: TCP}]

  - &data-vars
    - {name: REDIS_DEFAULT_PASSWORD, valueFrom: {credentialVarRef: {name: default, password: Required}}}
    - {name: REDIS_COMPONENT_NAME, valueFrom: {componentVarRef: {componentName: Required}}}
    - {name: REDIS_POD_FQDN_LIST, valueFrom: {componentVarRef: {podFQDNs: Required}}}
    - name: REDIS_ADVERTISED_PORT
      valueFrom: &node-port
        serviceVarRef: {name: redis-advertised, optional: true, port: {name: redis-advertised, option: Required}}
    - name: REDIS_LB_ADVERTISED_PORT
      valueFrom: &balancer-port
        serviceVarRef: {name: redis-lb-advertised, optional: true, port: {name: redis-advertised, option: Required}}
    - name: REDIS_LB_ADVERTISED_HOST
      valueFrom: &balancer-host
        serviceVarRef: {name: redis-lb-advertised, optional: true, host: Required, loadBalancer: Required}
    # The ports below are set under hostNetwork only. Without them, the agent takes the usual ones.
    - name: REDIS_HOST_NETWORK_PORT
      valueFrom: &data-host-port
        hostNetworkVarRef: {optional: true, container: &data-port {name: redis, port: {name: redis, option: Required}}}
    - {name: SERVICE_PORT, valueFrom: *data-host-port}
    - name: REDIS_METRICS_HTTP_PORT
      valueFrom:
        hostNetworkVarRef: {optional: true, container: &data-agent-port {name: redis, port: {name: http-metrics, option: Required}}}

  - &sentinel-port {name: redis-sentinel, port: {name: redis-sentinel, option: Required}}
  - &sentinel-agent-port {name: redis-sentinel, port: {name: http-metrics, option: Required}}
  - &shard-port {name: redis-cluster, port: {name: redis-cluster, option: Required}}
  - &shard-agent-port {name: redis-cluster, port: {name: http-metrics, option: Required}}

components:
  standalone:
    <<: *data-component
    description: Redis with no Sentinel. With replicas it has planned switchover, but no automatic failover.
    vars: [*common-vars, *data-vars]

  # Apart from `standalone`, so that the Sentinels are required: no pod starts before they are known.
  replication:
    <<: *data-component
    description: Redis whose failover is up to Sentinel.
    vars:
      - *common-vars
      - *data-vars
      - - {name: SENTINEL_POD_FQDN_LIST, valueFrom: {componentVarRef: {compDef: *sentinels, podFQDNs: Required}}}
        - {name: SENTINEL_PASSWORD, valueFrom: {credentialVarRef: {compDef: *sentinels, name: default, password: Required}}}
        - {name: SENTINEL_SERVICE_PORT, valueFrom: {hostNetworkVarRef: {compDef: *sentinels, optional: true, container: *sentinel-port}}}
        - {name: SENTINEL_METRICS_HTTP_PORT, valueFrom: {hostNetworkVarRef: {compDef: *sentinels, optional: true, container: *sentinel-agent-port}}}

  sentinel:
    <<: *component
    description: The Sentinels of the `replication` definition.
    serviceKind: redis-sentinel
    hostNetwork: {containerPorts: [{container: redis-sentinel, ports: [redis-sentinel, http-metrics]}]}
    services:
      - name: redis-sentinel
        serviceName: redis-sentinel
        spec: {ports: [{name: redis-sentinel, port: 26379, targetPort: redis-sentinel, protocol: TCP}]}
      - <<: *node-ports
        name: sentinel-advertised
        serviceName: sentinel-advertised
        spec:
          <<: *unready-too
          type: NodePort
          ports: &sentinel-ports [{name: sentinel-advertised, port: 26379, targetPort: redis-sentinel, protocol: TCP}]
      - <<: *balancers
        name: sentinel-lb-advertised
        serviceName: sentinel-lb-advertised
        spec: {<<: *unready-too, type: LoadBalancer, ports: *sentinel-ports}
    lifecycleActions:
      memberJoin: {<<: *patient, exec: {container: redis-sentinel, command: *join, env: *own-address}}
      memberLeave: {<<: *patient, exec: {container: redis-sentinel, command: *leave, targetPodSelector: Any}}
      accountProvision: {exec: {container: redis-sentinel, command: *account, targetPodSelector: All}}
    runtime:
      <<: *pod
      containers:
        - <<: *server
          name: redis-sentinel
          ports: [{name: redis-sentinel, containerPort: 26379, protocol: TCP}, *agent-port]
    vars:
      - *common-vars
      - - {name: SENTINEL_PASSWORD, valueFrom: {credentialVarRef: {name: default, password: Required}}}
        - {name: SENTINEL_POD_FQDN_LIST, valueFrom: {componentVarRef: {podFQDNs: Required}}}
        - {name: REDIS_DEFAULT_PASSWORD, valueFrom: {credentialVarRef: {compDef: *data-servers, name: default, password: Required}}}
        - {name: REDIS_COMPONENT_NAME, valueFrom: {componentVarRef: {compDef: *data-servers, componentName: Required}}}
        - {name: REDIS_POD_FQDN_LIST, valueFrom: {componentVarRef: {compDef: *data-servers, podFQDNs: Required}}}
        - name: REDIS_SENTINEL_ADVERTISED_PORT
          valueFrom: {serviceVarRef: {name: sentinel-advertised, optional: true, port: {name: sentinel-advertised, option: Required}}}
        - name: REDIS_SENTINEL_LB_ADVERTISED_PORT
          valueFrom: {serviceVarRef: {name: sentinel-lb-advertised, optional: true, port: {name: sentinel-advertised, option: Required}}}
        - name: REDIS_SENTINEL_LB_ADVERTISED_HOST
          valueFrom: {serviceVarRef: {name: sentinel-lb-advertised, optional: true, host: Required, loadBalancer: Required}}
        - {name: REDIS_SENTINEL_HOST_NETWORK_PORT, valueFrom: {hostNetworkVarRef: {optional: true, container: *sentinel-port}}}
        - {name: SENTINEL_SERVICE_PORT, valueFrom: {hostNetworkVarRef: {optional: true, container: *sentinel-port}}}
        - {name: SENTINEL_METRICS_HTTP_PORT, valueFrom: {hostNetworkVarRef: {optional: true, container: *sentinel-agent-port}}}
        - {name: SERVICE_PORT, valueFrom: {hostNetworkVarRef: {compDef: *data-servers, optional: true, container: *data-port}}}
        - {name: REDIS_METRICS_HTTP_PORT, valueFrom: {hostNetworkVarRef: {compDef: *data-servers, optional: true, container: *data-agent-port}}}

  shard:
    <<: *component
    description: One shard of a Redis Cluster.
    serviceKind: redis-cluster
    roles:
      - {name: primary, updatePriority: 2}
      - {name: secondary, updatePriority: 1}
    hostNetwork: {containerPorts: [{container: redis-cluster, ports: [redis-cluster, cluster-bus, http-metrics]}]}
    services:
      - <<: *node-ports
        spec:
          <<: *unready-too
          type: NodePort
          ports: &shard-ports
            - {name: redis-advertised, port: 6379, targetPort: redis-cluster, protocol: TCP}
            - {name: advertised-bus, port: 16379, targetPort: cluster-bus, protocol: TCP}
      - <<: *balancers
        spec: {<<: *unready-too, type: LoadBalancer, ports: *shard-ports}
    configs:
      - name: redis-cluster-config
        template: redis-cluster.conf
        volumeName: config
        externalManaged: true
        reconfigure: {exec: {container: redis-cluster, command: *set, targetPodSelector: All}}
    lifecycleActions:
      roleProbe: {periodSeconds: 1, timeoutSeconds: 1, exec: {container: redis-cluster, command: [/tools/redis-agent, role], env: *own-address}}
      postProvision: {<<: *patient, preCondition: RuntimeReady, exec: {container: redis-cluster, command: *join}}
      switchover: {<<: *patient, exec: {container: redis-cluster, command: *switchover}}
      memberJoin: {<<: *patient, exec: {container: redis-cluster, command: *join}}
      memberLeave: {<<: *patient, exec: {container: redis-cluster, command: *leave, targetPodSelector: Any}}
      preTerminate: {<<: *patient, exec: {container: redis-cluster, command: *leave, targetPodSelector: Any}}
      accountProvision: {exec: {container: redis-cluster, command: *account, targetPodSelector: All}}
    runtime:
      <<: *data-pod
      containers:
        - <<: *server
          name: redis-cluster
          ports:
            - {name: redis-cluster, containerPort: 6379, protocol: TCP}
            - {name: cluster-bus, containerPort: 16379, protocol: TCP}
            - *agent-port
    vars:
      - *common-vars
      - - {name: REDIS_DEFAULT_PASSWORD, valueFrom: {credentialVarRef: {name: default, password: Required}}}
        - {name: CURRENT_SHARD_COMPONENT_NAME, valueFrom: {componentVarRef: {componentName: Required}}}
        - {name: CURRENT_SHARD_COMPONENT_SHORT_NAME, valueFrom: {componentVarRef: {shortName: Required}}}
        - {name: CURRENT_SHARD_POD_FQDN_LIST, valueFrom: {componentVarRef: {podFQDNs: Required}}}
        # Where not all shards are required below, the first to start must not form a cluster alone.
        - {name: REDIS_AGENT_MIN_SHARDS, value: "3"}
        - name: ALL_SHARDS_COMPONENT_SHORT_NAMES
          valueFrom:
            componentVarRef:
              compDef: *shards
              shortName: Required
              multipleClusterObjectOption: {strategy: combined, requireAllComponentObjects: true}
        - name: ALL_SHARDS_POD_FQDN_LIST
          valueFrom: {componentVarRef: {compDef: *shards, podFQDNs: Required, multipleClusterObjectOption: {strategy: individual}}}
        - {name: CURRENT_SHARD_ADVERTISED_PORT, valueFrom: *node-port}
        - {name: CURRENT_SHARD_LB_ADVERTISED_PORT, valueFrom: *balancer-port}
        - {name: CURRENT_SHARD_LB_ADVERTISED_HOST, valueFrom: *balancer-host}
        - name: CURRENT_SHARD_ADVERTISED_BUS_PORT
          valueFrom: {serviceVarRef: {name: redis-advertised, optional: true, port: {name: advertised-bus, option: Required}}}
        - name: CURRENT_SHARD_LB_ADVERTISED_BUS_PORT
          valueFrom: {serviceVarRef: {name: redis-lb-advertised, optional: true, port: {name: advertised-bus, option: Required}}}
        - {name: REDIS_CLUSTER_HOST_NETWORK_PORT, valueFrom: {hostNetworkVarRef: {optional: true, container: *shard-port}}}
        - {name: SERVICE_PORT, valueFrom: {hostNetworkVarRef: {optional: true, container: *shard-port}}}
        - {name: REDIS_METRICS_HTTP_PORT, valueFrom: {hostNetworkVarRef: {optional: true, container: *shard-agent-port}}}
        - name: CLUSTER_BUS_PORT
          valueFrom: {hostNetworkVarRef: {optional: true, container: {name: redis-cluster, port: {name: cluster-bus, option: Required}}}}
        - name: REDIS_CLUSTER_ALL_SHARDS_HOST_NETWORK_PORT
          valueFrom: {hostNetworkVarRef: {compDef: *shards, optional: true, container: *shard-port, multipleClusterObjectOption: {strategy: combined}}}
        - name: REDIS_CLUSTER_ALL_SHARDS_METRICS_HOST_NETWORK_PORT
          valueFrom: {hostNetworkVarRef: {compDef: *shards, optional: true, container: *shard-agent-port, multipleClusterObjectOption: {strategy: combined}}}

sharding:
  template: {compDef: redis-agent-shard}
  shardsLimit: {minShards: 3, maxShards: 64}
  provisionStrategy: Parallel
  updateStrategy: Parallel
  # There is no shardAdd, because a shard whose shardAdd is pending is deleted without shardRemove.
  # The agents move slots to a new shard by themselves.
  lifecycleActions:
    shardRemove: {<<: *patient, exec: {container: redis-cluster, command: *leave, targetPodSelector: Any}}
