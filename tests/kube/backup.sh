# shellcheck shell=bash
# A real S3 store over TLS, and the round trip through it that each mode must survive.

# start_minio: serves the bucket `bucket` at https://minio:9000. The Secret `store` has its keys and CA.
start_minio() {
  make_ca store-ca
  make_certificate minio store-ca "DNS:minio,DNS:minio.$NAMESPACE.svc.cluster.local"
  secret minio --from-file=public.crt=minio/tls.crt --from-file=private.key=minio/tls.key
  secret store --from-file=ca.crt=store-ca.crt \
    --from-literal=AWS_ACCESS_KEY_ID=store-key --from-literal=AWS_SECRET_ACCESS_KEY=store-secret
  tool_pod minio minio 'mount("certs"; {secret: {secretName: "minio"}}) | mount("data"; {emptyDir: {}}) |
    .metadata.labels.app = "minio" | .spec.containers[0].readinessProbe = {periodSeconds: 1,
      httpGet: {scheme: "HTTPS", port: 9000, path: "/minio/health/cluster"}}' sh -c '
    mkdir -p /data/store/bucket /data/certs && cp /certs/*.* /data/certs/
    export HOME=/data MINIO_ROOT_USER=store-key MINIO_ROOT_PASSWORD=store-secret
    MINIO_UPDATE=off MINIO_BROWSER=off exec minio server --quiet --certs-dir /data/certs /data/store'
  k expose pod minio --port 9000
  k wait --for condition=Ready pod/minio --timeout "${PATIENCE}s"
}

STORE=backup.endpoint=https://minio:9000,backup.existingSecret=store

# The secrets, the store and the client that a backup scenario starts with.
prepare_for_backups() {
  make_secrets
  start_minio
  start_client
}

sidecar() { k exec "$1" -c agent -- redis-agent "${@:2}"; }
newest_backup() { sidecar "$1" backups --json | jq -e 'max_by(.taken_at)'; }
has_backup_after() { newest_backup "$1" | jq -e --argjson since "$2" '.taken_at / 1000 > $since + 1'; }

remove_release_and_volumes() {
  k delete statefulsets --all --cascade=orphan
  k delete pods -l "$MEMBERS" --grace-period=1
  h uninstall r --no-hooks
  k delete persistentvolumeclaims --all
}

primaries() {
  local pod
  for pod in $(pods "$SERVERS"); do [[ $(agent "$pod" role) != primary ]] || echo "$pod"; done
}

keys_on_primaries() {
  local pod
  for pod in $(primaries); do cli "$(host "$pod")" dbsize; done | awk '{ sum += $1 } END { print sum }'
}

# has_writes WRITER-NAME LEDGER [SERVICE]: the release has every write of that copy of a writer's ledger.
has_writes() {
  [[ -s $2 ]]
  awk -v name="$1" '{ print "GET " name ":{" $1 % 4096 "}:" $1 }' "$2" | PASS_STDIN=true cli "${3:-r}" -c |
    grep -v '^-> Redirected' | cmp - <(cut -d ' ' -f 1 "$2")
}

# back_up_on_schedule POD WRITER-KIND HELM-VALUES: sets BACKUP and KEYS, and deletes the release.
back_up_on_schedule() {
  local since
  step "the release backs itself up under a writer"
  install_secured r --set "$3,$STORE,backup.url=s3://bucket/backups" --set backup.schedule='* * * * *'
  await_ready
  start_writer "$2" r:6379
  # What was acknowledged by now must be in every later backup.
  in_client sh -c "sleep 2; cat /ledger/$2-r:6379" >acknowledged
  since=$(date +%s)
  eventually has_backup_after "$1" "$since"
  BACKUP=$(newest_backup "$1" | jq -r .url)
  KEYS=$(newest_backup "$1" | jq '[.snapshots[].keys] | add')
  sidecar "$1" backups --verify "$BACKUP"
  nothing_lost "while backing up"
  no_restarts
  in_client killall kube-writer
  remove_release_and_volumes
}

# restore_into HELM-VALUES
restore_into() {
  step "a new release with $1 starts from the backup"
  install_secured r --set "$1,$STORE,restore.url=$BACKUP"
  await_ready
  equal "$KEYS" "$(keys_on_primaries)"
  has_writes "${WRITER[0]}-r:6379" acknowledged
  equal OK "$(cli r -c set after-the-restore 1)"
  no_restarts
  result "          restored $KEYS keys into $1"
}
