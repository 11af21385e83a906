#!/bin/sh
# Brings the group's members in line with the chart's. Both steps are safe to repeat.
#
#   leave   before pods go: removes the members that are in CURRENT but not in WANTED
#   join    after pods came: brings back the WANTED members that once left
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

answers() { ask "$1" probe live >/dev/null 2>&1; }
has_left() { case $(ask "$1" probe ready 2>&1) in *": left: "*) ;; *) return 1 ;; esac }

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

leave() {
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
    until ask "$member" probe ready >/dev/null 2>&1; do
      if has_left "$member"; then
        echo "${member#*=} joins again"
        ask "$member" join || true
      fi
      sleep 2
    done
  done
}

CURRENT=${CURRENT:-}
case $1 in
  leave) leave ;;
  join) join ;;
esac
