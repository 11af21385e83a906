# shellcheck shell=bash
# TLS is turned on for a plaintext group, which takes a full stop. It has no Sentinels.

make_secrets
install_secured r --set mode=replication,replication.replicas=1,replication.sentinels=0,tls.enabled=false
start_client --from-literal=passwords=first-password
await_ready
start_writer single r-primary:6379

step "the chart refuses what would split the group"
refused 'stopped=true' upgrade r --set tls.enabled=true
refused 'cannot become cluster' upgrade r --set mode=cluster
refused 'replication.replicas=0 first' upgrade r --set mode=standalone

step "stop, then start with TLS"
upgrade r --set stopped=true
eventually prints '^$' pods "$MEMBERS"
upgrade r --set stopped=false,tls.enabled=true
secret client --from-file=first --from-literal=passwords=first-password
deliver client
await_ready
eventually serves first r-primary:6379
nothing_lost "replication, TLS turned on"

step "a bare kubectl scale loses nothing, and is undone by scaling back"
k scale statefulset r --replicas 1
await_ready
k scale statefulset r --replicas 2
await_ready
eventually all_linked
nothing_lost "replication, kubectl scale"
