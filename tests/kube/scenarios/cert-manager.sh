# shellcheck shell=bash
# Under the real cert-manager: the chart's certificate renews, and a root that ends first is reported.

resource() { jq -n --arg kind "$1" --arg name "$2" "{apiVersion: \"cert-manager.io/v1\", \$kind, metadata: {\$name}, spec: $3}" | k create -f -; }
resource Issuer self-signed '{selfSigned: {}}'
resource Certificate root '{isCA: true, commonName: "root", secretName: "root", duration: "48h", issuerRef: {name: "self-signed"}}'
resource Issuer ca '{ca: {secretName: "root"}}'
for issuer in ca self-signed; do
  install $issuer --set mode=replication,replication.replicas=1,replication.sentinels=0,tls.issuerRef.name=$issuer
done
await_ready
before=$(incarnations)
status() { agent "$1" status --json | jq -r "$2"; }
# in_pod POD REDIS-CLI-ARGUMENT...
in_pod() {
  k exec "$1" -c redis -- env "REDISCLI_AUTH=$(secret_value "${1%-*}-auth" password)" redis-cli --tls --insecure "${@:2}"
}

for issuer in ca self-signed; do
  step "a renewal under the $issuer issuer, after which the replica connects anew"
  old=$(status $issuer-0 .secrets.served.serial)
  k patch certificate $issuer --subresource status --type json -p '[{"op": "add", "path": "/status/conditions/-",
    "value": {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}}]'
  is_renewed() { deliver "$1" && [[ $(status "$1" .secrets.served.serial) != "$old" ]]; }
  for pod in $issuer-{0,1}; do eventually is_renewed "$pod"; done
  equal 1 "$(in_pod $issuer-0 client kill type replica)"
  equal OK "$(in_pod $issuer-0 set renewed yes)"
  eventually prints '^yes$' in_pod $issuer-1 get renewed
  agent $issuer-1 doctor
done
equal "$before" "$(incarnations)"

step "the metrics show that the root ends before its leaf"
metric() { kubectl get --raw "/api/v1/namespaces/$NAMESPACE/pods/ca-0:9121/proxy/metrics" | awk -v name="$1" '$1 == name { printf "%d", $2 }'; }
root_end=$(date +%s -d "$(k get certificate root -o 'jsonpath={.status.notAfter}')")
equal "$root_end" "$(metric redis_agent_issuer_expiry_timestamp_seconds)"
(($(metric redis_agent_certificate_expiry_timestamp_seconds) > root_end))
