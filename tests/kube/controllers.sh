#!/usr/bin/env bash
# Starts a real controller as a process on the sandbox's node, where it ends with the sandbox.
#
#   controllers.sh kubeblocks|opstree|cert-manager DIRECTORY
#
# docs/testing.md says what each directory holds.
set -euo pipefail

FROM=$2 LOG=$WORK/logs/controller-$1.log

start() {
  cd "${KUBECONFIG%/*}"
  setsid -f "$@" </dev/null &>"$LOG"
}

if kubectl --namespace kube-system get configmap "started-$1" &>/dev/null; then exit 0; fi
kubectl apply --server-side -f "$FROM/crds"
kubectl wait --for condition=Established --timeout 120s crd --all

case $1 in
  kubeblocks)
    kubectl create namespace kb-system
    # The role probe reports by events.
    kubectl create clusterrole kubeblocks-cluster-pod-role --verb create,get,update --resource events
    export CM_NAMESPACE=kb-system KUBEBLOCKS_TOOLS_IMAGE=localhost/kubeblocks-tools:test DP_ENCRYPTION_KEY=for-tests
    start "$FROM/manager" --extensions=false --metrics-bind-address 0 --health-probe-bind-address 0
    if [[ -f $FROM/dataprotection ]]; then
      # A schedule's Job creates the Backup, and a backup Job writes its size there.
      kubectl create clusterrole kubeblocks-dataprotection-worker-role --verb create,get,list,patch \
        --resource backups.dataprotection.kubeblocks.io,backups.dataprotection.kubeblocks.io/status
      LOG=$WORK/logs/controller-dataprotection.log start env DATASAFED_IMAGE=localhost/datasafed:test \
        "$FROM/dataprotection" --metrics-bind-address 0 --health-probe-bind-address 0
    fi
    [[ ! -f $FROM/stock.yaml ]] || kubectl create --namespace kb-system -f "$FROM/stock.yaml"
    helm install redis-agent "$ROOT/config/kubeblocks" --namespace kb-system -f "$ROOT/tests/kube/addon-values.yaml"
    ;;
  opstree)
    start env ENABLE_WEBHOOKS=false "$FROM/manager" manager --metrics-bind-address 0 --health-probe-bind-address 0
    ;;
  cert-manager)
    start "$FROM/controller" --kubeconfig "$KUBECONFIG" --leader-elect=false --metrics-listen-address 127.0.0.1:9402
    ;;
esac
kubectl --namespace kube-system create configmap "started-$1"
