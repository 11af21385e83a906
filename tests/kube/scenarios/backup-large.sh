# shellcheck shell=bash
# 2 GiB that do not compress are backed up and restored, with the sidecar under the chart's memory limit.
# shellcheck source=tests/kube/backup.sh
. "$ROOT/tests/kube/backup.sh"

# with_peak COMMAND...: runs it, and checks the most memory that a storage worker on this node has had meanwhile.
with_peak() {
  local command pid peak
  "$@" & command=$!
  peak=$(while [[ -e /proc/$command ]]; do
    for pid in $(pgrep -f '^redis-agent storage-worker' || true); do awk '/^VmHWM/ { print $2 }' "/proc/$pid/status" || true; done
    sleep 0.5
  done | sort -n | tail -n 1)
  wait "$command"
  result "          $*: the worker's peak was $peak KiB"
  ((peak > 0 && peak < 32 * 1024))
}

large=redis.resources.limits.memory=4Gi
prepare_for_backups
install_secured r --set "$large,$STORE,backup.url=s3://bucket/large" --set redis.config='appendonly no'
await_ready
equal 64Mi "$(pod_field r-0 '.spec.initContainers[?(@.name=="agent")].resources.limits.memory')"
head -c 1048000 /dev/urandom | PASS_STDIN=true cli r -x set noise
for first in $(seq 0 256 1792); do
  cli r eval "for i = $first, $first + 255 do redis.call('COPY', 'noise', i) end" 0
done

with_peak sidecar r-0 backup
no_restarts
newest_backup r-0 | jq -e '.snapshots[0].object.bytes > 2e9'
remove_release_and_volumes
install_secured r --set "$large,$STORE,restore.url=s3://bucket/large" --set redis.config='appendonly no'
with_peak await_ready
equal 2049 "$(keys_on_primaries)"
no_restarts
