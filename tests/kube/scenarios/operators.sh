# shellcheck shell=bash
# The API server checks our manifests against the operators' own CRDs, from KUBE_TEST_CRDS. No
# operator runs. The derived OpsTree image runs with the variables that its operator would set.

kubectl apply --server-side -f "$(cd "$ROOT" && realpath "${KUBE_TEST_CRDS:?needs a directory of CRDs}")"
kubectl wait --for condition=Established --timeout "${PATIENCE}s" crd --all
accepted() { k apply --dry-run=server --validate=strict -o name "$@"; }

step "the KubeBlocks addon and its examples"
h template addon "$ROOT/config/kubeblocks" --set accounts.app='~app:* +@all' >addon.yaml
for example in "$ROOT"/config/kubeblocks/examples/*; do echo --- && cat "$example"; done >>addon.yaml
kubectl get crd -o 'jsonpath={range .items[*]}{.spec.names.kind}{"\n"}{end}' >kinds
for kind in ParametersDefinition ActionSet BackupPolicyTemplate Backup; do
  if grep -qx $kind kinds; then continue; fi
  result "          NOT CHECKED: $kind, whose CRD is not in KUBE_TEST_CRDS"
  awk -v kind=$kind 'BEGIN { RS = ORS = "\n---\n" } !index($0, "\nkind: " kind "\n")' addon.yaml >known.yaml
  mv known.yaml addon.yaml
done
accepted -f addon.yaml >addon.names
equal 4 "$(grep -c '^componentdefinition' addon.names)"
equal 3 "$(grep -c '^cluster\.' addon.names)"

step "the OpsTree examples; a misspelt field is refused"
equal 4 "$(accepted -f "$ROOT/config/opstree" | grep opstreelabs | cut -d/ -f1 | sort -u | wc -l)"
sed 's/kubernetesConfig:/kubernetesConfg:/' "$ROOT/config/opstree/redis.yaml" >misspelt.yaml
refused kubernetesConf accepted -f misspelt.yaml

step "the derived image becomes ready"
tool_pod redis-0 opstree 'mount("data"; {emptyDir: {}}) | mount("tmp"; {emptyDir: {}}) | .spec.containers[0] += {command: null,
  env: [{name: "SETUP_MODE", value: "standalone"}, {name: "REDIS_PASSWORD", value: "first-password"}],
  readinessProbe: {httpGet: {path: "/readyz", port: 9121}, periodSeconds: 1}}'
k wait --for condition=Ready pod/redis-0 --timeout "${PATIENCE}s"
equal PONG "$(k exec redis-0 -- env REDISCLI_AUTH=first-password redis-cli ping)"
