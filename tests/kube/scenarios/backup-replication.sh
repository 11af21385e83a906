# shellcheck shell=bash
# A group backs itself up, is deleted with its volumes, and comes back.
# shellcheck source=tests/kube/backup.sh
. "$ROOT/tests/kube/backup.sh"

group=mode=replication,replication.lease=true,replication.replicas=1
prepare_for_backups
back_up_on_schedule r-0 single $group
restore_into $group
eventually all_linked

step "with restore.url still set, a member that loses its volume follows the primary"
k delete persistentvolumeclaim data-r-0 --wait=false
k delete pod r-0
await_ready
eventually all_linked
equal 1 "$(cli "$(host r-0)" get after-the-restore)"
