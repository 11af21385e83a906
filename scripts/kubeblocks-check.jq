# For kubeblocks-check. The input is the Cluster, what it owns, and the addon's definitions.

. as [$cluster, {items: $owned}, {items: $definitions}]
| "kubectl --namespace \($cluster.metadata.namespace)" as $kubectl
| $cluster.metadata.name as $name

| def owned($kind): $owned[] | select(.kind == $kind);
  def finding($why; $command): "# \($why)\n\($kubectl) \($command)\n";
  def merge($kind; $why; $patch): finding($why; "patch \($kind) \(.metadata.name) --type merge -p \($patch | tojson | @sh)");
  def set($path; $value): {op: "add", $path, $value};
  def ours: startswith("redis-agent-");

  def newest($kind):
    [$definitions[].metadata.name | select(startswith("redis-agent-\($kind)-"))]
    | max_by([scan("[0-9]+") | tonumber]) // error("the addon has no definition for \($kind); install it first");

  # Each component and sharding, with its place in the Cluster and the kind of definition that fits it.
  ([$cluster.spec.componentSpecs[]?.componentDef | select(test("sentinel"))] | length > 0) as $has_sentinels
| [($cluster.spec.componentSpecs // [] | to_entries[] | {path: "/spec/componentSpecs/\(.key)", spec: .value}
      | .kind = if .spec.componentDef | test("sentinel") then "sentinel" elif $has_sentinels then "replication" else "standalone" end),
   ($cluster.spec.shardings // [] | to_entries[]
      | {kind: "shard", sharding: .value, sharding_path: "/spec/shardings/\(.key)", path: "/spec/shardings/\(.key)/template", spec: .value.template})
  ] as $parts

  # The stock servers find only stock Sentinels, so those are converted last.
| ([owned("Pod") | select(.metadata.name | test("sentinel") | not) | any(.spec.initContainers[]?; .name == "init-agent")] | all) as $servers_done

| def sharding_definition:
    "\($name)-\(.sharding.name)-default" as $shared
    | if any(.spec.systemAccounts[]?; .name == "default" and .secretRef != null and .secretRef.name != $shared) then "redis-agent-own-secret"
      elif $secrets | split("\n") | any(. == "secret/\($shared)") then "redis-agent"
      else error("the shards have neither a secretRef nor the Secret \($shared); put their password in a Secret, and name it in systemAccounts")
      end;

  def changes:
    (newest(.kind) as $wanted | select(.spec.componentDef != $wanted) | set("\(.path)/componentDef"; $wanted)),
    (select(.sharding) | sharding_definition as $wanted | select(.sharding.shardingDef != $wanted) | set("\(.sharding_path)/shardingDef"; $wanted));

  ([$parts[] | select(.kind != "sentinel") | changes] | if length > 0 then . else [$parts[] | select($servers_done) | changes] end) as $changes
| [$parts[] | select(.spec.tls and $plaintext and (.spec.componentDef | ours | not)) | set("\(.path)/tls"; false)] as $no_tls

| (owned("InstanceSet") | select(.spec.podManagementPolicy != "Parallel")
    | merge("instanceset"; "Its pods start in order, so after a Stop the first may wait for one that never comes."; {spec: {podManagementPolicy: "Parallel"}})),

  (owned("Service") | select((.metadata.name | test("advertised-[0-9]+$")) and (.spec.publishNotReadyAddresses | not))
    | merge("service"; "This Service refuses connections until its pod is ready, and the pod needs it to become so."; {spec: {publishNotReadyAddresses: true}})),

  (owned("Component") | select(.metadata.annotations["kubeblocks.io/sharding-add-shard"])
    | finding("A scale-in would delete this shard with its keys."; "annotate component \(.metadata.name) kubeblocks.io/sharding-add-shard-")),

  (owned("Component") | select((.spec.compDef | test("shard|cluster")) and .metadata.annotations["apps.kubeblocks.io/skip-pre-terminate"])
    | finding("A scale-in may delete this shard with its keys."; "annotate component \(.metadata.name) apps.kubeblocks.io/skip-pre-terminate-")),

  (owned("Component") as $component | owned("Pod")
    | select(.metadata.ownerReferences[0].name == $component.metadata.name and (.metadata.labels["app.kubernetes.io/component"] | ours))
    | select(.metadata.deletionTimestamp == null and (any(.status.conditions[]?; .type == "Ready" and .status == "True") | not))
    | select(any(.spec.volumes[]; .name == "tls") != ($component.spec.tlsConfig.enable // false))
    | finding("It was made before `tls` changed, and KubeBlocks does not replace an unready pod."; "delete pod \(.metadata.name)")),

  (select($changes | length > 0)
    | finding("This replaces the pods one at a time. Take a backup first."
        + if $no_tls | length > 0 then "\n# They serve plaintext although `tls` is on, so it is turned off. The manual says how to turn it on afterwards." else "" end;
      "patch cluster \($name) --type json -p \($no_tls + $changes | tojson | @sh)")),

  (select(($changes | length == 0) and ($servers_done | not)) | "# Not all servers have been replaced yet. Wait, and check again.\n"),

  ([$definitions[] | select(.metadata.name == "redis-agent").spec.lifecycleActions.shardRemove // empty
      | {name: "shardingShardRemove", action: del(.targetShardSelector)}] as $actions
    | owned("Component") | select((.spec.compDef | startswith("redis-agent-shard")) and ($changes | length == 0))
    | select([.spec.customActions[]? | select(.name == "shardingShardRemove").action.exec.command] != [$actions[].action.exec.command])
    | merge("component"; "It has another addon's shardRemove, so a scale-in would fail. This replaces its pods."; {spec: {customActions: $actions}}))
