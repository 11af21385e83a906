#!/usr/bin/env bash
# The Job of a Backup. It has the variables and volumes of one data pod, and a sharded Cluster has one for each shard.
set -euo pipefail
shopt -s inherit_errexit

# The Job's other container waits for either this file or the report.
trap '(($? == 0)) || touch "$DP_BACKUP_INFO_FILE.exit"' EXIT

export PATH=$PATH:$DP_DATASAFED_BIN_PATH DATASAFED_BACKEND_BASE_PATH=$DP_BACKUP_BASE_PATH REDISCLI_AUTH=$DP_DB_PASSWORD
SHARD=${CURRENT_SHARD_COMPONENT_NAME:-}
SERVER=(-h "$DP_DB_HOST" -p "$DP_DB_PORT")
TLS=()
if [[ ${TLS_ENABLED:-} == true ]]; then
  TLS=(--tls --cacert /tls/ca.crt --cert /tls/tls.crt --key /tls/tls.key)
fi

die() { echo "backup failed: $*" >&2; exit 1; }
# cli DEADLINE ARGUMENT...
cli() { timeout "$1" redis-cli -e "${TLS[@]}" "${@:2}"; }

# A line of slots for each shard. It names no node, so a failover does not change it.
settled_slots() {
  cli 5m --cluster check "$DP_DB_HOST:$DP_DB_PORT" >&2 ||
    die "a slot is moving or has no owner, or the nodes disagree; see above, and try again when the cluster has settled"
  cli 1m "${SERVER[@]}" cluster nodes | cut -s -d ' ' -f 9- | grep '[0-9]' | sort
}

# Each shard is copied at its own time, so a slot that moves meanwhile would be in two copies or in none.
same_slots() {
  [[ $1 == "$slots" ]] || die "slots moved between the shards during the backup; try again when scaling has ended"
}

[[ -z $SHARD ]] || slots=$(settled_slots)
# The snapshot is not piped to the store, because a slow store would then hold the server's only fork.
cli 3h "${SERVER[@]}" --rdb /tmp/dump.rdb || die "$DP_TARGET_POD_NAME gave no whole snapshot; see above"
[[ -z $SHARD ]] || same_slots "$(settled_slots)"

datasafed push -z zstd-fastest /tmp/dump.rdb dump.rdb.zst
datasafed push - users.acl </data/users.acl

if [[ -n $SHARD ]]; then
  datasafed push - slots <<<"$slots"
  # The Job that comes here last sees what all the others saw.
  DATASAFED_BACKEND_BASE_PATH=${DP_BACKUP_BASE_PATH%/*}
  seen=$(datasafed list -r -f --name slots /)
  for file in $seen; do same_slots "$(datasafed pull "$file" -)"; done
fi

size=$(datasafed stat / | sed -n 's/^TotalSize: //p')
echo "{\"totalSize\": \"$size\"}" >"$DP_BACKUP_INFO_FILE.new"
mv "$DP_BACKUP_INFO_FILE.new" "$DP_BACKUP_INFO_FILE"
