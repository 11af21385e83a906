# shellcheck shell=bash
# A single server backs itself up, is deleted with its volume, and comes back.
# shellcheck source=tests/kube/backup.sh
. "$ROOT/tests/kube/backup.sh"

prepare_for_backups
back_up_on_schedule r-0 single mode=standalone
restore_into mode=standalone
