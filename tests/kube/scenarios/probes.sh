# shellcheck shell=bash
# What gets a server restarted and what does not, each on a standalone release of its own.

make_secrets
impatient=livenessProbe.periodSeconds=2,livenessProbe.failureThreshold=2,livenessProbe.terminationGracePeriodSeconds=2
impatient+=,agent.settings.live_timeout=8s

install_secured typo --set $impatient,podSpec.shareProcessNamespace=true
install_secured frozen --set $impatient,podSpec.shareProcessNamespace=true
# Loading 3,500 keys then takes 35 s, about three times what a silent server is given.
install_secured loading --set $impatient \
  --set redis.config=$'appendonly no\nrdbcompression no\nkey-load-delay 10000\nloading-process-events-interval-bytes 1024'
secret no-password --from-literal=other=key
install no-password --set tls.existingSecret=tls,auth.existingSecret=no-password
secret no-key --from-file=first/{ca.crt,tls.crt}
install no-key --set tls.existingSecret=no-key,auth.existingSecret=auth
h template looping "$CHART" -f "$ROOT/tests/kube/values.yaml" --set $impatient,tls.existingSecret=tls,auth.existingSecret=auth |
  k create --dry-run=client -f - -o json | jq 'if .kind != "StatefulSet" then . else .spec.template.spec.initContainers[1] +=
    {image: "localhost/busybox:test", command: ["sh", "-c", "sleep 10; exit 1"], args: []} end' | k create -f -
start_client
await_ready 'app.kubernetes.io/instance in (typo,frozen,loading)'

# signal SIGNAL POD PATTERN: to the one process of that pod whose command line matches.
signal() {
  local pid
  pid=$(k exec "$2" -- ps -o pid,args | awk -v pattern="$3" '$0 ~ pattern { print $1 }')
  k exec "$2" -- kill "-$1" "$pid"
}

step "a missing file is named in the log and in the termination message"
for missing in no-password:/secrets/auth/password no-key:/secrets/tls/tls.key; do
  eventually prints "${missing#*:}" pod_field "${missing%:*}-0" '.status.containerStatuses[0].lastState.terminated.message'
  eventually prints "${missing#*:}" k logs "${missing%:*}-0"
done
h uninstall no-password no-key

step "a typo reaches the ConfigMap, the sidecar is killed, and a server freezes"
k get configmap typo -o json | jq '.data["agent.toml"] += "pasword_file = [\n"' | k replace -f -
deliver typo-0
eventually k exec typo-0 -- grep -q pasword /etc/redis-agent/agent.toml
signal KILL typo-0 'redis-agent serve'
signal STOP frozen-0 'redis-server .*:6379'

step "a data set loads for longer than a silent server would be given"
loading=$(host loading-0 loading)
cli "$loading" eval "for i = 1, 3500 do redis.call('set', i, string.rep('x', 500)) end" 0
cli "$loading" save
k delete pod loading-0
eventually prints loading:1 cli "$loading" info persistence
eventually refused loading agent loading-0 probe ready
await_ready app.kubernetes.io/instance=loading
equal 3500 "$(cli "$loading" dbsize)"
equal 0 "$(restarts loading-0)"
prints 'DB loaded from disk: (3[5-9]|[4-9][0-9]|[0-9]{3})\.' k logs loading-0

step "in all that time, only the frozen server was restarted"
eventually prints '^1$' restarts frozen-0
await_ready app.kubernetes.io/instance=frozen
for release in typo looping; do
  equal PONG "$(cli "$(host $release-0 $release)" ping)"
  equal 0 "$(restarts $release-0)"
  (($(pod_field $release-0 '.status.initContainerStatuses[1].restartCount') > 0))
done

step "preStop stops the server cleanly with the sidecar dead"
cli "$(host looping-0 looping)" set kept yes
k logs -f looping-0 >looping.log &
eventually test -s looping.log
k delete pod looping-0 --timeout "${PATIENCE}s"
wait $!
prints 'ready to exit' cat looping.log
equal "" "$(k get events --field-selector reason=FailedPreStopHook,involvedObject.name=looping-0 -o name)"
eventually prints '^yes$' cli "$(host looping-0 looping)" get kept
