# shellcheck shell=bash
# The application: a pod beside the servers, with redis-cli, openssl and kube-writer.

# start_client [KUBECTL-ARGUMENT...]: the arguments make the Secret that it sees in /client.
start_client() {
  (($#)) || set -- --from-file=first --from-literal=passwords=first-password
  secret client "$@"
  client_pod
}

# The functions here use the pod that CLIENT names. CLIENT_NODE puts it on a node.
client_pod() {
  tool_pod "${CLIENT:-client}" client 'mount("client"; {secret: {secretName: "client"}}) |
    mount("ledger"; {emptyDir: {}}) | .spec.nodeName = "'"${CLIENT_NODE:-}"'"' sleep 3600
  k wait --for condition=Ready "pod/${CLIENT:-client}" --timeout "${PATIENCE}s"
}

# A client for the certificate and the password that the chart made for a release.
start_client_of_generated() {
  local file
  mkdir -p generated
  for file in ca.crt tls.crt tls.key; do secret_value "$1-tls" $file >generated/$file; done
  secret_value "$1-auth" password >generated/passwords
  start_client --from-file=generated
}

secret_value() { k get secret "$1" -o json | jq -j --arg key "$2" '.data[$key] | @base64d'; }
in_client() { k exec "--stdin=${PASS_STDIN:-false}" "${CLIENT:-client}" -- "$@"; }

# cli HOST REDIS-CLI-ARGUMENT...: with the client's first password, and its certificate if it has one.
cli() {
  # shellcheck disable=SC2016
  in_client sh -c '[ ! -e /client/ca.crt ] || tls="--tls --cacert /client/ca.crt --cert /client/tls.crt --key /client/tls.key"
    REDISCLI_AUTH=$(head -n 1 /client/passwords) exec timeout 60 redis-cli $tls -h "$@"' sh "$@"
}

# cli_script HOST LINES
cli_script() { PASS_STDIN=true cli "$1" <<<"$2"; }

# serves NAME HOST:PORT: whether the certificate there has that common name.
serves() {
  prints "subject=CN ?= ?$1"$'\n' in_client timeout 10 openssl s_client -connect "$2" \
    -cert /client/tls.crt -key /client/tls.key
}

# start_writer KIND HOST:PORT: see writer.rs.
start_writer() {
  WRITER=("$@")
  # shellcheck disable=SC2016
  in_client env "TIMEOUT=${WRITER_TIMEOUT:-5}" sh -c 'kube-writer write "$@" >"/ledger/$1-$2.errors" 2>&1 </dev/null &' sh "$@"
  eventually in_client sh -c "test -s /ledger/$1-$2 || ! tail -n 1 /ledger/$1-$2.errors"
}

# nothing_lost WHAT-HAPPENED [SINCE [CRASH]]: the writer is moving, and what it was promised is there.
nothing_lost() { nothing_lost_by "${WRITER[@]}" "$@"; }

nothing_lost_by() {
  local counts
  if counts=$(in_client env "TIMEOUT=${WRITER_TIMEOUT:-5}" kube-writer verify "$1" "$2" "${@:4}"); then
    result "          $3: $counts"
  else
    in_client tail "/ledger/$1-$2.errors"
    fail "$3: $counts"
  fi
}

# cluster_has SHARDS MEMBERS: as the first pod sees it, with no ghost, failure or open slot.
cluster_has() {
  cli "$(host r-shard-0-0)" cluster nodes | awk -v want="$1 $2" '
    { print } /fail[ ,?]|noaddr|handshake|disconnected|\[/ { bad = 1 } /master/ && NF > 8 { shards++ }
    END { exit bad || shards " " NR != want }'
}

# Every replica's link is up.
all_linked() {
  local pod
  for pod in $(pods "$SERVERS"); do
    prints 'role:master|master_link_status:up' cli "$(host "$pod")" info replication || return
  done
}
