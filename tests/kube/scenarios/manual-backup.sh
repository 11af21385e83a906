# shellcheck shell=bash
# The page on backups, run as it is written.
# shellcheck source=tests/kube/backup.sh
. "$ROOT/tests/kube/backup.sh"
# shellcheck source=tests/kube/manual.sh
. "$ROOT/tests/kube/manual.sh"

start_minio
k delete secret store
follow install.md Install
eventually prints '^OK$' agent "$(pods redis-agent/role=primary)" cli set kept 1

step "turn backups on, take one, and restore it beside the release"
export ACCESS_KEY=store-key SECRET_KEY=store-secret
FOLLOW_EDIT='s#generic store#& --from-file=ca.crt=store-ca.crt#' follow backup.md "Turn backups on"
follow backup.md "Take a backup now, and check it" | tee checked
prints 'backed up 1 keys.* is whole' cat checked
follow backup.md Restore
equal 1 "$(agent restored-0 cli get kept)"

step "encrypt"
rm -f identity
follow backup.md "Encrypt backups"
await_ready
sidecar cache-0 backup
newest_backup cache-0 | jq -e '.snapshots[0].object.name | endswith(".age")'
