# shellcheck shell=bash
# The page on taking over a volume of Bitnami's chart, run as it is written. A stock server stands in for theirs.
# shellcheck source=tests/kube/manual.sh
. "$ROOT/tests/kube/manual.sh"

mkdir -p old/templates
printf 'apiVersion: v2\nname: old\nversion: 1.0.0\n' >old/Chart.yaml
cat >old/templates/all.yaml <<'E'
apiVersion: v1
kind: Secret
metadata: {name: old-redis}
stringData: {redis-password: old-password}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: old-redis-master}
spec:
  selector: {matchLabels: {app.kubernetes.io/instance: old}}
  template:
    metadata: {labels: {app.kubernetes.io/instance: old}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1001, runAsGroup: 1001, fsGroup: 1001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: localhost/redis-7.0.12:test
          command: [redis-server, --dir, /data, --appendonly, "yes", --save, "", --requirepass, old-password,
            --rename-command, FLUSHDB, "", --rename-command, FLUSHALL, ""]
          env: [{name: REDISCLI_AUTH, value: old-password}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: redis-data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: redis-data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Gi}}}
E
start_client --from-literal=passwords=old-password

# move_in HEADING
move_in() {
  h install old old >/dev/null
  eventually prints '^5000$' k exec old-redis-master-0 -- redis-cli eval \
    "for i = 1, 5000 do redis.call('set', i, 'value' .. i) end return 5000" 0
  follow bitnami-volume.md "Stop the old release"
  follow bitnami-volume.md "Start one server on the volume" 1
  follow bitnami-volume.md "$1" | tee moved
  equal 5000 "$(tail -n 1 moved)"
  follow bitnami-volume.md "Point clients at it"
  eventually prints '^value4321$' cli old-redis-master get 4321
  prints '^OK$' cli old-redis-master set new key
  prints 'unknown command' cli old-redis-master flushall
  no_restarts
}

step "one server"
move_in "Start one server on the volume"
follow install.md Uninstall
k delete pvc/redis-data-old-redis-master-0 secret/cache-password service/old-redis-master

step "a primary and a replica"
move_in "Or start a primary and a replica"
eventually prints '^5001$' cli cache-replicas dbsize
