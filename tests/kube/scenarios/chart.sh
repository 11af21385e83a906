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
render --set mode=cluster,placement.antiAffinity=required --set-json "$extra" -s templates/scale.yaml |
  k create --dry-run=client -f - -o json | jq -es 'all(.spec.template.spec | .affinity == null and (.containers | length) == 1)'
pod_template --set placement.antiAffinity=required | jq -e '.spec.affinity.podAntiAffinity | length == 2'

step "it renders with the values of the first chart, as --reuse-values gives them"
equal "$(render --set mode=cluster "${existing[@]}")" \
  "$(render --set mode=cluster,rollout=null,placement=null,disruptionBudget=null,scale.podAnnotations=null "${existing[@]}")"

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
refused "agent.settings.port is the chart's" render --set agent.settings.port=7000
refused 'beginning with a letter' render --set name=1st

step "the alert rules pass their cases"
promtool check rules "$ROOT/config/monitoring/alerts.yaml"
promtool test rules "$ROOT/tests/kube/alert-cases.yaml"
