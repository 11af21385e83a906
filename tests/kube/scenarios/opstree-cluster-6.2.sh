# shellcheck shell=bash
# The same on Redis 6.2, where the operator cannot repair the addresses.

SERVER=6.2
# shellcheck source=tests/kube/scenarios/opstree-cluster.sh
. "$ROOT/tests/kube/scenarios/opstree-cluster.sh"
