# shellcheck shell=bash
# What the scenarios say things with. A scenario runs under `set -e`, in a directory of its own.

CHART=$ROOT/config/helm/redis-agent
export SERVERS=app.kubernetes.io/component=server
MEMBERS=app.kubernetes.io/name=redis-agent
# Seconds. It bounds every wait, and is never what a scenario asserts.
PATIENCE=${KUBE_TEST_PATIENCE:-300}

step() { printf '\n[%3d s] %s\n' "$SECONDS" "$*"; }
# scripts/kube-test prints these lines also when the scenario passes.
result() { echo "result: $*"; }
fail() { echo "FAILED: $*" >&2; return 1; }

equal() { [[ $1 == "$2" ]] || fail "expected '$1' but got '$2'"; }

# prints PATTERN COMMAND...
prints() {
  local got
  got=$("${@:2}" 2>&1) || true
  [[ $got =~ $1 ]] || fail "${*:2} gave no /$1/ but: $got"
}

# refused PATTERN COMMAND...
refused() {
  local got
  if got=$("${@:2}" 2>&1); then
    fail "${*:2} succeeded"
  else
    [[ $got =~ $1 ]] || fail "${*:2} failed without /$1/: $got"
  fi
}

# `set -e` does not reach into the command, so a function given here must chain its own steps.
eventually() {
  local deadline=$((SECONDS + PATIENCE)) last
  until last=$("$@" 2>&1); do
    ((SECONDS < deadline)) || { fail "never true: $*: $last"; return; }
    sleep 2
  done
}

# For showing that something does not happen: until SECONDS has reached the given value.
watch_until() { ((SECONDS >= $1)) || sleep $(($1 - SECONDS)); }

# The operators' pods do not meet the restricted level.
allow_root() { kubectl label namespace "$NAMESPACE" --overwrite pod-security.kubernetes.io/enforce=baseline; }

k() { kubectl --namespace "$NAMESPACE" "$@"; }
h() { helm --namespace "$NAMESPACE" "$@"; }

# install RELEASE HELM-ARGUMENT...
install() { h install "$1" "$CHART" -f "$ROOT/tests/kube/values.yaml" "${@:2}" >/dev/null; }
upgrade() { h upgrade "$1" "$CHART" --reuse-values --timeout "${PATIENCE}s" "${@:2}" >/dev/null; }

pods() { k get pods -l "$1" -o jsonpath='{.items[*].metadata.name}'; }
pod_field() { k get pod "$1" -o jsonpath="{$2}"; }
host() { echo "$1.${2:-r}-headless.$NAMESPACE.svc.cluster.local"; }
agent() { k exec "$1" -c redis -- /agent/redis-agent "${@:2}"; }
restarts() { pod_field "$1" '.status.containerStatuses[0].restartCount'; }

rolled_out() {
  k get statefulsets,pods -l "${1:-$MEMBERS}" -o json | jq -e '.items | length > 0 and all(
    if .kind == "Pod" then
      .metadata.deletionTimestamp == null and any(.status.conditions[]?; .type == "Ready" and .status == "True")
    else .spec.replicas as $wanted | .status.observedGeneration == .metadata.generation and
      ([.status | .replicas, .readyReplicas, .updatedReplicas] | all(. == $wanted))
    end)'
}

# await_ready [SELECTOR]
await_ready() { eventually rolled_out "$@"; }
rolling_restart() { k rollout restart statefulsets && await_ready "$MEMBERS"; }

# One line a pod, which changes if the pod is replaced or any of its containers restarts.
incarnations() {
  k get pods -l "$MEMBERS" -o json | jq -r '.items[] | [.metadata.name, .metadata.uid,
    ([.status.initContainerStatuses[]?, .status.containerStatuses[] | .restartCount] | add)] | join(" ")'
}
no_restarts() { equal 0 "$(incarnations | awk '{ sum += $3 } END { print sum }')"; }

# The kubelet takes up to 90 s to pass on a changed Secret or ConfigMap, unless its pod changes too.
deliver() {
  (($#)) || set -- -l "$MEMBERS"
  k annotate pods "$@" --overwrite "delivered=$EPOCHREALTIME" >/dev/null
}

# secret NAME KUBECTL-ARGUMENT...: creates or replaces it.
secret() { k create secret generic "$@" --dry-run=client -o yaml | k apply -f - >/dev/null; }

auth_secret() {
  secret auth --from-literal="password=$1" --from-literal=sentinel-password=for-sentinels --from-literal=token=for-actions
}

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
make_ca() { openssl req -x509 "${new_key[@]}" -subj "/CN=$1" -keyout "$1.key" -out "$1.crt" 2>/dev/null; }

# make_certificate DIRECTORY CA [NAMES]: by default for the pods and Services of the release `r`.
make_certificate() {
  local names=${3:-DNS:$(host '*'),DNS:r,DNS:r-primary,DNS:r-replicas,DNS:r-sentinel}
  mkdir -p "$1" && cp "$2.crt" "$1/ca.crt"
  openssl req -x509 "${new_key[@]}" -subj "/CN=$1" -CA "$2.crt" -CAkey "$2.key" -keyout "$1/tls.key" \
    -out "$1/tls.crt" -addext basicConstraints=CA:FALSE -addext "subjectAltName=$names" 2>/dev/null
}

# make_secrets [NAMES]: what `install_secured` refers to, and the client starts with.
make_secrets() {
  make_ca first-ca
  make_certificate first first-ca "$@"
  secret tls --from-file=first
  auth_secret first-password
}

install_secured() { install "$1" --set tls.existingSecret=tls,auth.existingSecret=auth "${@:2}"; }

# tool_pod NAME IMAGE JQ-FILTER COMMAND...: a pod that passes the restricted level.
tool_pod() {
  jq -n --arg name "$1" --arg image "localhost/$2:test" '
    def mount($name; $source): .spec.volumes += [{$name} + $source] |
      .spec.containers[0].volumeMounts += [{$name, mountPath: "/\($name)"}];
    {apiVersion: "v1", kind: "Pod", metadata: {$name}, spec: {
      restartPolicy: "Never", terminationGracePeriodSeconds: 1,
      securityContext: {runAsNonRoot: true, runAsUser: 1234, seccompProfile: {type: "RuntimeDefault"}},
      containers: [{name: "main", $image, imagePullPolicy: "Never", command: $ARGS.positional,
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: ["ALL"]}}}]}} | '"$3" --args -- "${@:4}" |
    k create -f -
}
