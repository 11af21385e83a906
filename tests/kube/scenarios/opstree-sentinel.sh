# shellcheck shell=bash
# The same with a RedisSentinel.

WITH_SENTINELS=yes
# shellcheck source=tests/kube/scenarios/opstree-replication.sh
. "$ROOT/tests/kube/scenarios/opstree-replication.sh"
