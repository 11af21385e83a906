#!/usr/bin/env bash
# The Job that fills one new data volume from a Backup, before its pod starts. It is safe to repeat.
set -euo pipefail

export PATH=$PATH:$DP_DATASAFED_BIN_PATH DATASAFED_BACKEND_BASE_PATH=$DP_BACKUP_BASE_PATH
cd /data

if [[ -e redis-agent.json || -e appendonlydir || -e appendonly.aof || (-e dump.rdb && ! -e restored) ]]; then
  echo "restore failed: the volume holds data already; restore into a new Cluster with new volumes" >&2
  exit 1
fi

datasafed pull users.acl users.acl
datasafed pull -d zstd-fastest dump.rdb.zst dump.rdb.part
sync
# The container init-restore looks for this mark; see definitions.yaml.
touch restored
mv dump.rdb.part dump.rdb
sync
