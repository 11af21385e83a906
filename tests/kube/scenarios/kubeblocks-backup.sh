# shellcheck shell=bash
# Under the real KubeBlocks and its data-protection controller: each topology is backed up under a writer, deleted,
# and restored under another name. A backup that cannot be whole fails.

# shellcheck source=tests/kube/kubeblocks.sh
. "$ROOT/tests/kube/kubeblocks.sh"
# shellcheck source=tests/kube/backup.sh
. "$ROOT/tests/kube/backup.sh"

for file in dataprotection datasafed tools/kubectl; do
  [[ -f $KUBE_TEST_KUBEBLOCKS/$file ]] || fail "NOT RUN: KUBE_TEST_KUBEBLOCKS has no $file"
done

# The test image of this version has bash.
FITTED='(.spec | .componentSpecs[]?, .shardings[]?.template) |=
  (.serviceVersion = "7.2.4" | .volumeClaimTemplates[].spec.storageClassName = "'$NAMESPACE'")'

# A static volume would be bound before KubeBlocks could fill it. So this does what a CSI provisioner does: it makes a
# volume for each claim, except for one that names a data source.
provision() {
  k get persistentvolumeclaims -o json | jq -c '.items[] | select(.spec.volumeName == null and .spec.dataSourceRef == null) |
    {apiVersion: "v1", kind: "PersistentVolume", metadata: {name: .metadata.uid, labels: {for: .metadata.namespace}},
      spec: {storageClassName: .spec.storageClassName, accessModes: .spec.accessModes, capacity: .spec.resources.requests,
        claimRef: (.metadata | {namespace, name, uid}),
        hostPath: {path: "/var/lib/volumes/\(.metadata.uid)", type: "DirectoryOrCreate"}}}' >volumes.json
  [[ ! -s volumes.json ]] || kubectl create -f volumes.json
}

start_provisioner() {
  jq -n --arg name "$NAMESPACE" '{apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: {$name},
    provisioner: "example.com/\($name)"}' | kubectl apply -f -
  while kill -0 $$; do provision || true; sleep 2; done &>provisioner.log &
}

create_repository() {
  # KubeBlocks checks a repository only once, so one that an earlier run has left may stay Failed.
  kubectl delete backuprepo "$NAMESPACE" --ignore-not-found --timeout "${PATIENCE}s"
  jq -n --arg name "$NAMESPACE" '{apiVersion: "dataprotection.kubeblocks.io/v1alpha1", metadata: {$name}} |
    . + {kind: "StorageProvider", spec: {datasafedConfigTemplate: (["[storage]", "type = s3", "provider = Minio",
      "endpoint = https://minio.\($name).svc.cluster.local:9000", "root = bucket", "no_check_bucket = true",
      "no_check_certificate = true", "access_key_id = store-key", "secret_access_key = store-secret"] | join("\n"))}},
    . + {kind: "BackupRepo", spec: {storageProviderRef: $name, accessMethod: "Tool", pvReclaimPolicy: "Retain"}}' |
    kubectl apply -f -
  eventually prints Ready kubectl get backuprepo "$NAMESPACE" -o 'jsonpath={.status.phase}'
}

# start_source EXAMPLE PODS WRITER-KIND [JQ-FILTER]
start_source() {
  local files=()
  CLUSTER=$1
  example "$1" "$FITTED | .spec.backup = {method: \"datafile\", repoName: \"$NAMESPACE\"} | ${4:-.}" >source.json
  k create -f source.json
  running "$2"
  [[ $1 == standalone ]] || files=(--from-file=first)
  k delete pod client --ignore-not-found
  start_client "${files[@]}" --from-literal="passwords=$(secret_value "$(first_pod | sed 's/-0$//')-account-default" password)"
  for pod in $(pods kubeblocks.io/role); do pod_cli "$pod" acl setuser app on '>app-password' '~*' +@read; done
  for pod in $(pods kubeblocks.io/role); do eventually k exec "$pod" -- grep '^user app' /data/users.acl; done
  start_writer "$3" primary:6379
  # What was acknowledged by now must be in every later backup.
  in_client sh -c "sleep 5; cp /ledger/$3-primary:6379 /ledger/before"
}

first_pod() { pods kubeblocks.io/role | cut -d ' ' -f 1; }

# backup_ends_in PHASE NAME
backup_ends_in() {
  eventually prints 'Completed|Failed' k get backup "$2" -o 'jsonpath={.status.phase}'
  [[ $(k get backup "$2" -o 'jsonpath={.status.phase}') == "$1" ]] || fail "not $1: $(k get backup "$2" -o 'jsonpath={.status}')"
}

# back_up PHASE NAME
back_up() {
  k create --dry-run=client -o json -f "$ADDON/examples/backup.yaml" |
    jq --arg name "$2" --arg policy "$(k get backuppolicies -l "app.kubernetes.io/instance=$CLUSTER" -o 'jsonpath={.items[0].metadata.name}')" \
      '.metadata.name = $name | .spec.backupPolicyName = $policy' | k create -f -
  backup_ends_in "$@"
}

# backup_fails NAME PATTERN
backup_fails() {
  back_up Failed "$1"
  prints "$2" k logs -l "dataprotection.kubeblocks.io/backup-name=$1" -c backupdata --tail 30
}

delete_source() {
  in_client killall kube-writer
  delete_cluster
  CLUSTER=restored
}

# An OpsRequest would turn TLS off.
restore_by_manifest() {
  jq --arg name "$1" '.metadata.name = "restored" |
    .spec.restore.source = {apiGroup: "dataprotection.kubeblocks.io", kind: "Backup", $name}' source.json | k create -f -
}

# is_restored PODS WHAT
is_restored() {
  local pod
  running "$1"
  in_client cut -d ' ' -f 1 /ledger/before >wanted
  [[ -s wanted ]]
  awk -v name="${WRITER[0]}-${WRITER[1]}" '{ print "get " name ":{" $1 % 4096 "}:" $1 }' wanted |
    PASS_STDIN=true cli primary -c | grep -v Redirected | cmp wanted -
  for pod in $(pods kubeblocks.io/role); do
    equal OK "$(pod_cli "$pod" auth app app-password)"
    prints 'role:master|master_link_status:up' pod_cli "$pod" info replication
  done
  equal OK "$(cli primary -c set after restore)"
  no_restarts
  result "          KubeBlocks, $2: all $(wc -l <wanted) writes from before the backup are restored"
}

before_removal() {
  k patch clusters standalone replication cluster restored --type merge -p '{"spec": {"terminationPolicy": "Delete"}}' 2>/dev/null || true
  k annotate components --all --overwrite apps.kubeblocks.io/skip-pre-terminate=true
  k delete clusters --all --timeout "${PATIENCE}s"
  # Deleting a Backup needs the store.
  k delete backups --all --timeout "${PATIENCE}s"
  kubectl delete backuprepo,storageprovider,storageclass "$NAMESPACE" --ignore-not-found --wait=false
  kubectl delete persistentvolumes -l "for=$NAMESPACE" --wait=false
}

start_provisioner
start_minio
create_repository
make_ca ca
# The shards announce NodePorts.
make_certificate first ca "DNS:primary,IP:$(pod_field minio .status.hostIP)"
secret redis-tls --from-file=first
secret redis-account --from-literal=username=default --from-literal=password=my-own-password
k create -f - <<<'{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "primary"},
  "spec": {"selector": {"kubeblocks.io/role": "primary"}, "ports": [{"port": 6379}]}}'

step "shards with TLS: backed up, but not while a slot moves"
start_source cluster 6 cluster '.spec.shardings[0].template += {tls: true, issuer: {name: "UserProvided",
  secretRef: {name: "redis-tls", namespace: .metadata.namespace, ca: "ca.crt", cert: "tls.crt", key: "tls.key"}}}'
back_up Completed shards
nothing_lost "KubeBlocks, shards, while backing up"
# Else the agents would finish the move at once.
for pod in $(pods kubeblocks.io/role); do agent "$pod" pause; done
read -r giver taker _ <<<"$(with_role primary)"
slot=$(pod_cli "$giver" cluster nodes | awk '/myself/ { print $9 + 0 }')
equal OK "$(pod_cli "$giver" cluster setslot "$slot" migrating "$(pod_cli "$taker" cluster myid)")"
backup_fails open-slot 'a slot is moving'
pod_cli "$giver" cluster setslot "$slot" stable
delete_source

step "shards: restored by a manifest"
restore_by_manifest shards
is_restored 6 "3 shards with TLS"
eventually has_shards 3 6 1
delete_cluster

step "replication with TLS: backed up from the replica, and restored by a manifest"
start_source replication 5 single
back_up Completed replication
equal "$(with_role secondary)" "$(k get backup replication -o 'jsonpath={.status.target.selectedTargetPods[*]}')"
nothing_lost "KubeBlocks, replication, while backing up"
delete_source
restore_by_manifest replication
is_restored 5 "replication with TLS"
delete_cluster

step "standalone: a scheduled backup"
start_source standalone 1 single
patch_cluster '[{"op": "add", "path": "/spec/backup/enabled", "value": true},
  {"op": "add", "path": "/spec/backup/cronExpression", "value": "* * * * *"}]'
eventually prints ^standalone k get backups -l app.kubernetes.io/instance=standalone -o 'jsonpath={.items[*].metadata.name}'
patch_cluster '[{"op": "add", "path": "/spec/backup/enabled", "value": false}]'
scheduled=$(k get backups -l app.kubernetes.io/instance=standalone -o 'jsonpath={.items[0].metadata.name}')
backup_ends_in Completed "$scheduled"
prints '^[1-9]' k get backup "$scheduled" -o 'jsonpath={.status.totalSize}'
nothing_lost "KubeBlocks, standalone, while backing up"

step "a failed upload and a failed snapshot each fail the Backup"
k exec minio -- mv /data/store/bucket /data/away
backup_fails no-bucket NoSuchBucket
k exec minio -- mv /data/away /data/store/bucket
k exec standalone-redis-0 -- sh -c 'rm -f /data/dump.rdb && mkdir /data/dump.rdb'
cli primary config set repl-diskless-sync no
backup_fails no-snapshot 'gave no whole snapshot'
k exec standalone-redis-0 -- rmdir /data/dump.rdb

step "standalone: restored by an OpsRequest"
delete_source
ops Restore "{restore: {backupName: \"$scheduled\"}}"
is_restored 1 standalone
delete_cluster
