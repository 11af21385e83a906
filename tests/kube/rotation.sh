# shellcheck shell=bash
# Replaces the CA and the password of the release `r` at once, with mutual TLS on. Some pods get
# the new Secrets before the others, and the links are cut in between.

install_for_rotation() {
  make_secrets
  install_secured r --set tls.authClients=yes,agent.settings.password_grace=20s "$@"
}

cut_links() {
  local pod cuts
  [[ $1 != cluster ]] || cuts=$(cli r cluster nodes | awk '{ print "debug clusterlink kill all", $1 }')
  for pod in $(pods "$SERVERS"); do
    eventually prints '^[0-9]+$' cli "$(host "$pod")" client kill type replica
    [[ $1 != cluster ]] || prints '(OK.*){5}' cli_script "$(host "$pod")" "$cuts"
  done
}

# rotate single|cluster HOST:PORT EARLY-POD...
rotate() {
  local pod port
  make_ca second-ca
  make_certificate second second-ca
  cat first-ca.crt second-ca.crt >both.crt
  start_client --from-file=ca.crt=both.crt --from-file=first/{tls.crt,tls.key} \
    --from-literal=passwords=$'first-password\nsecond-password'
  await_ready
  start_writer "$1" "$2"
  refused 'certificate required|reset|closed' in_client timeout 10 redis-cli --tls --cacert /client/ca.crt -h "${2%:*}" ping

  step "some pods get the new CA and password"
  secret tls --from-file=second
  auth_secret second-password
  deliver "${@:3}"
  for pod in "${@:3}"; do eventually k exec "$pod" -- grep -q second-password /secrets/auth/password; done
  cut_links "$1"

  step "the others follow, and so does the client"
  deliver
  secret client --from-file=ca.crt=both.crt --from-file=second/{tls.crt,tls.key} --from-file=old.crt=first/tls.crt \
    --from-file=old.key=first/tls.key --from-literal=passwords=$'second-password\nfirst-password'
  deliver client
  for pod in $(pods "$MEMBERS"); do
    port=6379
    [[ $pod != *sentinel* ]] || port=26379
    eventually serves second "$(host "$pod"):$port"
  done

  step "the old password and the old CA are refused, and links that are cut come back"
  for pod in $(pods "$SERVERS"); do
    eventually prints '^WRONGPASS' cli "$(host "$pod")" auth first-password
    eventually refused 'unknown ca|reset|closed' cli "$(host "$pod")" --cert /client/old.crt --key /client/old.key ping
  done
  cut_links "$1"
  eventually all_linked
  await_ready
  no_restarts
}
