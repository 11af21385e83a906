#!/usr/bin/env bash
# Runs one scenario in a namespace of its own. scripts/kube-test calls it, with kubectl set up.
set -Eeuo pipefail
shopt -s inherit_errexit

NAMESPACE=kube-test-${1//./-}
FILES=$WORK/logs/$1
# shellcheck source=tests/kube/lib.sh
. "$ROOT/tests/kube/lib.sh"
# shellcheck source=tests/kube/client.sh
. "$ROOT/tests/kube/client.sh"
# shellcheck source=tests/kube/prometheus.sh
. "$ROOT/tests/kube/prometheus.sh"

finish() {
  local status=$?
  set +e
  trap - ERR
  if ((status != 0)); then
    collect_evidence
    [[ -z ${KUBE_TEST_KEEP:-} ]] || exit "$status"
  fi
  remove_namespace --wait=false
  exit "$status"
}

collect_evidence() {
  local pod
  k get pods -o wide -L redis-agent/role
  k get events --field-selector type=Warning | tail -n 15
  for pod in $(pods ''); do
    k logs "$pod" --all-containers --prefix --timestamps --ignore-errors &>"$pod.log"
    k logs "$pod" --previous --timestamps &>"$pod.previous.log"
    agent "$pod" status &>"$pod.status"
  done
  echo "each pod's log and status are in $FILES"
}

# Nothing here is worth a drain.
remove_namespace() {
  if declare -F before_removal; then before_removal; fi
  k delete statefulsets,jobs --all --cascade=orphan
  k delete pods --all --grace-period=1 --wait=false
  kubectl delete namespace "$NAMESPACE" --ignore-not-found "$@"
} >/dev/null

mkdir -p "$FILES" && cd "$FILES"
if kubectl get namespace "$NAMESPACE" &>/dev/null; then remove_namespace; fi
trap 'echo "FAILED at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
trap finish EXIT
kubectl create namespace "$NAMESPACE"
kubectl label namespace "$NAMESPACE" pod-security.kubernetes.io/enforce=restricted
eventually k get serviceaccount default
# shellcheck source=/dev/null
. "$ROOT/tests/kube/scenarios/$1.sh"
