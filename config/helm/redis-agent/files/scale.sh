#!/bin/sh
# Brings the group's members in line with the chart's. Every step is safe to repeat.
#
#   leave   before pods go: refuses an unsafe update, and removes the members that are not WANTED
#   join    after pods came: brings back the members that once left, and replaces stuck pods
#   test    for `helm test`
#
# Both variables hold entries of `peers`, such as "shard-0=a.example shard-0=b.example".
set -eu

scheme=http
[ -z "${REDIS_AGENT_TLS_DIR:-}" ] || scheme=https

# ask MEMBER COMMAND...
ask() {
  url=$scheme://${1#*=}:9121
  shift
  /agent/redis-agent "$@" --url "$url"
}

# A handover drops connections, and a sidecar may restart. Neither should cost the upgrade.
insist() { ask "$@" || { sleep 3 && ask "$@"; } || { sleep 3 && ask "$@"; }; }

is_wanted() { case " $WANTED " in *" $1 "*) ;; *) return 1 ;; esac }
shard_is_wanted() { case $1 in *=*) case " $WANTED" in *" ${1%%=*}="*) ;; *) return 1 ;; esac ;; esac }

is_current() { case " $CURRENT " in *" $1 "*) ;; *) return 1 ;; esac }
shard_of() { case $1 in *=*) echo "${1%%=*}" ;; esac }
pod_of() { host=${1#*=} && echo "${host%%.*}"; }

is_ready() { ask "$1" probe ready >/dev/null 2>&1; }
answers() { ask "$1" probe live >/dev/null 2>&1; }
is_unready_for() { case $(ask "$2" probe ready 2>&1) in *": $1: "*) ;; *) return 1 ;; esac }
has_left() { is_unready_for left "$1"; }

# Prints a member that stays and whose agent answers.
survivor() {
  for candidate in $CURRENT; do
    if is_wanted "$candidate" && answers "$candidate"; then echo "$candidate" && return; fi
  done
  echo "no member that stays answers, so none can leave: start the pods first" >&2
  return 1
}

# Prints the final list, so that no slot goes to a shard that is the next to leave. It adds the
# shard that leaves now, which is then reached by name, and known even if it never joined.
wanted_and() {
  list=$WANTED
  for entry in $CURRENT; do
    case $entry in "$1"=*) list="$list $entry" ;; esac
  done
  echo "$list" | tr ' ' ,
}

# A rolling update deletes the last pod of each shard first, whatever state the others are in.
check_shard() {
  last=$1
  shift
  [ $# -gt 0 ] && is_current "$last" || return 0
  for other; do
    if is_ready "$other"; then return; fi
  done
  is_ready "$last" || return 0
  echo "This upgrade would first delete $(pod_of "$last"), the only ready copy of its data." >&2
  echo "Bring another member back, or set rollout.force=true to accept an outage." >&2
  return 1
}

check_update() {
  shard=
  set --
  for member in $WANTED; do
    if [ $# -gt 0 ] && [ "$(shard_of "$member")" != "$shard" ]; then
      check_shard "$@"
      set --
    fi
    shard=$(shard_of "$member")
    set -- "$member" "$@"
  done
  check_shard "$@"
}

leave() {
  if [ -n "${WANTED_TEMPLATE:-}" ] && [ "$WANTED_TEMPLATE" != "${CURRENT_TEMPLATE:-}" ]; then check_update; fi
  # An upgrade that failed halfway may have removed members that this one wants.
  for member in $CURRENT; do
    if is_wanted "$member" && has_left "$member"; then ask "$member" join; fi
  done
  last_shard=
  for member in $CURRENT; do
    if is_wanted "$member"; then continue; fi
    through=$(survivor)
    if shard_is_wanted "$member"; then
      echo "${member#*=} leaves"
      insist "$through" leave --member "${member#*=}"
    elif [ "${member%%=*}" != "$last_shard" ]; then
      last_shard=${member%%=*}
      echo "$last_shard leaves"
      insist "$through" leave --shard "$last_shard" --peers "$(wanted_and "$last_shard")"
    fi
  done
}

# A member may show only later that it has left, so each is watched until it is ready. The Job's
# deadline bounds the wait.
join() {
  for member in $WANTED; do
    until is_ready "$member"; do
      if has_left "$member"; then
        echo "${member#*=} joins again"
        ask "$member" join || true
      fi
      sleep 2
    done
  done
}

# New members wait for a first one that still runs standalone, so the update never reaches it.
replace_stuck_pods() {
  # shellcheck disable=SC2086
  set -- $WANTED
  case $#:$(ask "$1" status --json 2>/dev/null) in
    1:*) set -- ;;
    *'"topology": "standalone"'*)
      # It keeps serving until the new template is seen to work.
      until is_unready_for member_silent "$2"; do sleep 2; done
      set -- --also "$(pod_of "$1")"
      ;;
    *) set -- ;;
  esac
  # shellcheck disable=SC2086
  /agent/redis-agent replace-stuck-pods $STATEFUL_SETS "$@"
}

# For `helm test`: every member is ready, and a client gets an answer through the Service.
check_release() {
  for member in $WANTED; do
    printf '%s: ' "$(pod_of "$member")"
    ask "$member" probe ready 2>&1
  done
  tls=${REDIS_AGENT_TLS_DIR:-}
  set -- -h "$SERVICE" -p "$PORT"
  [ -z "$tls" ] || set -- "$@" --tls --cacert "$tls/ca.crt" --cert "$tls/tls.crt" --key "$tls/tls.key"
  if [ -n "$PASSWORD_FILE" ]; then
    REDISCLI_AUTH=$(cat "$PASSWORD_FILE")
    export REDISCLI_AUTH
  fi
  reply=$("$(command -v redis-cli || command -v valkey-cli)" "$@" PING)
  echo "$SERVICE:$PORT answers $reply"
  [ "$reply" = PONG ]
}

CURRENT=${CURRENT:-}
case $1 in
  test) check_release ;;
  leave) leave ;;
  join)
    # Side by side, as a member that has left holds the update up until it has joined.
    [ -z "${STATEFUL_SETS:-}" ] || replace_stuck_pods &
    join
    wait
    ;;
esac
