# shellcheck shell=bash
# What the chart renders and refuses. No pod runs.

render() { h template r "$CHART" "$@"; }
existing=(--set "tls.existingSecret=tls,auth.existingSecret=auth")
pod_template() {
  render "$@" -s templates/statefulsets.yaml | k create --dry-run=client -f - -o json | jq -es '.[0].spec.template'
}

helm lint --strict "$CHART"
equal "$(sed -n 's/^version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")" "$(sed -n 's/^appVersion: //p' "$CHART/Chart.yaml")"

step "the API server takes each shape, and warns of no breach of the restricted level"
kubectl label namespace "$NAMESPACE" pod-security.kubernetes.io/warn=restricted
for values in mode=standalone tls.enabled=false,auth.enabled=false,persistence.enabled=false \
  mode=replication,auth.aclSecret=users mode=replication,replication.sentinels=0,roleLabel=false \
  mode=replication,replication.lease=true,roleLabel=false \
  mode=cluster,roleLabel=true,persistence.storageClass=fast \
  mode=cluster,external.type=LoadBalancer,external.domain=redis.test \
  mode=cluster,podSecurityContext.runAsUser=null,podSecurityContext.runAsGroup=null,podSecurityContext.fsGroup=null; do
  render --set $values | k create --dry-run=server --warnings-as-errors -f - >/dev/null
done

step "with existing Secrets or an issuer it renders the same every time"
for mode in standalone replication cluster; do
  render --set mode=$mode "${existing[@]}" >once.yaml
  render --set mode=$mode "${existing[@]}" | cmp - once.yaml
done
issued=(--set "tls.issuerRef.name=ca,auth.existingSecret=auth")
equal "$(render "${issued[@]}")" "$(render "${issued[@]}")"
prints 'kind: Certificate.*secretName: r-tls.*\*\.r-headless\..*client auth' render "${issued[@]}"

step "neither scaling nor redis.config changes a pod, but a setting does"
for mode in cluster,external.type=NodePort replication; do
  pod_template --set mode=$mode >small.json
  pod_template --set mode=$mode,cluster.shards=5,cluster.replicas=2,replication.replicas=4,redis.config='hz 20' | cmp - small.json
done
[[ $(pod_template) != "$(pod_template --set agent.settings.password_grace=1h)" ]]

step "podSpec adds to the containers and volumes, and its anti-affinity does not bind the Jobs"
extra='podSpec={"containers": [{"name": "more", "image": "x"}, {"name": "redis", "workingDir": "/data"}],
  "volumes": [{"name": "more", "emptyDir": {}}], "affinity": {"podAntiAffinity": {}}}'
pod_template --set-json "$extra" | jq -e '.spec | [.containers[].name] == ["redis", "more"] and
  (.containers[0] | .workingDir and .command) and ([.volumes[].name] | contains(["agent", "more"]))'
render --set mode=cluster,placement.antiAffinity=required --set-json "$extra" -s templates/leave.yaml -s templates/join.yaml |
  k create --dry-run=client -f - -o json | jq -es 'all(.spec.template.spec | .affinity == null and (.containers | length) == 1)'
pod_template --set placement.antiAffinity=required | jq -e '.spec.affinity.podAntiAffinity | length == 2'

step "with the values of earlier charts, as --reuse-values gives them, it renders what today's defaults do"
rm -rf earlier && cp -rL "$CHART" earlier && cp "$ROOT/tests/kube/released-values.yaml" earlier/values.yaml
same=("${existing[@]}" --set "redis.image=redis:8.8.0,agent.image=agent:1")
for mode in standalone replication cluster; do
  render --set mode=$mode "${same[@]}" >today.yaml
  h template r earlier --set mode=$mode "${same[@]}" | diff today.yaml -
done
second=rollout.replaceStuckPods=true,rollout.force=false,placement.antiAffinity=preferred,disruptionBudget.enabled=true
h template r earlier --set "mode=cluster,$second" "${same[@]}" | diff today.yaml -
turned_on=backup.url=s3://bucket,source.url=redis://old,source.existingSecret=old,networkPolicy.enabled=true,dashboard.enabled=true
h template r earlier --set $turned_on "${same[@]}" | diff <(render --set $turned_on "${same[@]}") -

step "the schema knows the settings of the manual, and no others"
# shellcheck disable=SC2016
sed -n '/^## Keys/,$ s/^| `\([a-z0-9_]*\)` |.*/\1/p' "$ROOT/docs/settings.md" | sort >documented
jq -r '.properties.agent.properties.settings.propertyNames.enum[]' "$CHART/values.schema.json" | sort | diff documented -

step "with every option on, each value reaches its objects and no others"
everything=(--set mode=replication -f "$ROOT/tests/kube/extras.yaml" --set "podMonitor.enabled=true,prometheusRule.enabled=true"
  --set "podMonitor.labels.release=prometheus,global.imageRegistry=mirror.test:5000/,agent.image=localhost/agent:1"
  --set "service.type=LoadBalancer,service.nodePort=30999,service.loadBalancerSourceRanges={192.0.2.0/24}")
render "${everything[@]}" | k patch --local -f - --type merge -p '{}' -o json | jq -s . >objects.json
# holds JQ-CONDITION, where `the(KIND; NAME)` is one object and `pods` is the template of every kind of pod.
holds() {
  jq -e 'def the($kind; $name): first(.[] | select(.kind == $kind and .metadata.name == $name)) // error("no \($name)");
    def pods: [.[] | .spec.template // select(.kind == "Pod")]; '"$1" objects.json >/dev/null || fail "not true: $1"
}
holds '. + pods | map(select(.metadata.name | tostring | startswith("r-extra") | not).metadata) |
  all(.labels.team == "data" and .annotations.owner == "platform")'
holds '[pods[].spec | .containers[], .initContainers[] | select(.name | startswith("extra") | not).image] | unique ==
  ["mirror.test:5000/agent:1", "mirror.test:5000/library/redis:8.8.0"]'
holds '[pods[].spec | [.hostAliases[0].hostnames[0], (.containers | length)]] | unique == [["job", 1], ["sentinel", 1], ["server", 2]]'
holds 'the("PodMonitor"; "r") | .metadata.labels.release == "prometheus" and .spec.podMetricsEndpoints[0].port == "agent"'
holds 'the("ConfigMap"; "r-dashboard") | .metadata.labels.grafana_dashboard == "1" and (.data[] | fromjson | .panels | length > 0)'
holds 'the("NetworkPolicy"; "r").spec.ingress | map([.ports[]?.port]) == [[], [6379, 26379], [9121]]'
holds '[.[] | select(.kind == "Service" and .spec.type == "LoadBalancer").spec | [.loadBalancerSourceRanges[], .ports[].nodePort]] ==
  [["192.0.2.0/24", 30999], ["192.0.2.0/24", null]]'
holds 'all(.[] | select(.kind == "Secret"); .metadata.annotations["helm.sh/resource-policy"] == null)'
prints 'resource-policy: keep.*resource-policy: keep' render -s templates/secrets.yaml
equal 1 "$(render --set networkPolicy.enabled=true --set-json 'networkPolicy.clients=[],networkPolicy.monitoring=[]' | grep -c -- '- from:')"
pod_template --set persistence.existingClaim=mine | jq -e 'any(.spec.volumes[]; .persistentVolumeClaim.claimName == "mine")'

step "a release's PrometheusRule fires for its own pods only"
jq '.[] | select(.kind == "PrometheusRule").spec' objects.json >rules.json
jq -n --arg namespace "$NAMESPACE" '{rule_files: ["rules.json"], tests: [{interval: "1m",
  input_series: [("r", "other") | {series: "up{namespace=\"\($namespace)\", installation=\"\(.)\", component=\"server\"}", values: "0x9"}],
  promql_expr_test: [{eval_time: "9m", expr: "count by (installation) (ALERTS{alertname=\"RedisNoPrimary\"})",
    exp_samples: [{labels: "{installation=\"r\"}", value: 1}]}]}]}' >cases.json
promtool test rules cases.json

step "the notes give the ports and the features that are set"
notes() { h install r "$CHART" --dry-run=client "$@" | sed -n '/^NOTES:/,$p'; }
prints 'r-primary[^ ]*:7000.*r-sentinel[^ ]*:27000.*s3://bucket.*redis-agent cutover' notes \
  --set mode=replication,service.port=7000,service.sentinelPort=27000,backup.url=s3://bucket,source.url=redis://old

step "users' text stays text"
printf '  # indented {{ .Values }}\r\nlogfile "a: b"\n' >odd.conf
render --set-file redis.config=odd.conf -s templates/configmaps.yaml | k create --dry-run=client -f - -o json |
  jq -j '.data["redis.conf"]' | cmp - odd.conf
prints 'tls_auth_clients = "yes"' render --set tls.authClients=true

step "mistakes are refused by name"
refused /mode render --set mode=sentinel
refused "'shard'" render --set cluster.shard=3
refused /sentinels render --set replication.sentinels=2
refused 'not both' render "${existing[@]}" "${issued[@]}"
refused 'set service.type' render --set external.type=NodePort
refused 'no entry for r-shard-0-0' render --set mode=cluster,external.type=LoadBalancer
refused 'no write would be accepted' render --set mode=replication,replication.minReplicasToWrite=3
refused "agent.settings.port cannot be set" render --set agent.settings.port=7000
refused pasword_grace render --set agent.settings.pasword_grace=1h
refused 'name your claim data-r-0' render --set mode=replication,persistence.existingClaim=mine
refused 'would delete every volume' render --set stopped=true,persistence.whenScaled=Delete
refused 'cluster cannot follow' render --set mode=cluster,source.url=redis://old
refused 'beginning with a letter' render --set name=1st

step "the alert rules pass their cases"
promtool check rules "$ROOT/config/monitoring/alerts.yaml"
promtool test rules "$ROOT/tests/kube/alert-cases.yaml"
