# shellcheck shell=bash
# A real Prometheus scrapes the pods as the PodMonitor says, and runs every shipped query.

monitoring=$ROOT/config/monitoring
install group --set mode=replication,replication.replicas=1
install leased --set mode=replication,replication.replicas=0,replication.lease=true,backup.url=file:///data/backups
install shards --set mode=cluster,cluster.shards=1,cluster.replicas=0
tool_pod source redis-8.8.0 'mount("data"; {emptyDir: {}}) | .metadata.labels.app = "source"' \
  redis-server --dir /data --protected-mode no --repl-diskless-sync-delay 0
k expose pod source --port 6379
install standby --set source.url=redis://source:6379
await_ready

start_prometheus podmonitor.yaml redis-agent

step "all eight pods are scraped, and alerts are pending only for the shared node and the lone member"
eventually has_data 'count(redis_agent_ready == 1 and timestamp(redis_agent_ready offset 6s)) == 8'
eventually prints '^RedisNoFailover:leased RedisPlacementAtRisk:group *$' active_alerts

step "a bad certificate and a drained pod raise their alerts"
k patch secret shards-tls -p '{"stringData": {"tls.crt": "no certificate"}}'
deliver shards-shard-0-0
agent group-1 drain
agent group-0 reload
eventually prints 'RedisNotReady:group.*RedisRotationFailed:shards' active_alerts

step "every rule runs, on metrics that exist"
api rules >rules.json
jq -e '[.data.groups[].rules[]] | length > 0 and all(.health == "ok")' rules.json
for metric in $(jq -r '.data.groups[].rules[].query' rules.json | grep -o 'redis_[a-z_]*' | sort -u); do
  eventually has_data "$metric"
done

step "every query of the dashboard has data for one of the two installations"
jq -r --arg namespace "$NAMESPACE" '.panels[].targets[].expr | gsub("[$]namespace"; $namespace) |
  gsub("[$]__rate_interval"; "10m")' "$monitoring/dashboard.json" >queries
[[ -s queries ]]
# shellcheck disable=SC2016
either_has_data() { has_data "${1//'$installation'/group}" || has_data "${1//'$installation'/shards}"; }
while read -r expression; do eventually either_has_data "$expression"; done <queries
