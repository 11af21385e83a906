# shellcheck shell=bash
# A cluster of 3 shards backs itself up, and comes back with 3, 2 and 4.
# shellcheck source=tests/kube/backup.sh
. "$ROOT/tests/kube/backup.sh"

prepare_for_backups
back_up_on_schedule r-shard-0-0 cluster mode=cluster
for shape in "3 1" "2 0" "4 0"; do
  read -r shards replicas <<<"$shape"
  restore_into "mode=cluster,cluster.shards=$shards,cluster.replicas=$replicas"
  eventually cluster_has "$shards" $((shards * (replicas + 1)))
  eventually all_linked
  remove_release_and_volumes
done
