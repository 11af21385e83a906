# shellcheck shell=bash
# shellcheck source=tests/kube/rotation.sh
. "$ROOT/tests/kube/rotation.sh"

install_for_rotation --set mode=cluster --set redis.config=$'repl-diskless-sync-delay 0\nenable-debug-command yes'
rotate cluster r:6379 r-shard-0-0 r-shard-1-1 r-shard-2-0
eventually cluster_has 3 6
nothing_lost "cluster, new CA and password"
