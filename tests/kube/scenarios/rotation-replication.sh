# shellcheck shell=bash
# shellcheck source=tests/kube/rotation.sh
. "$ROOT/tests/kube/rotation.sh"

secret users --from-literal=users.acl='user reader on >first ~* +get'
install_for_rotation --set mode=replication,auth.aclSecret=users
rotate single r-primary:6379 r-1 r-sentinel-0
nothing_lost "replication, new CA and password"

step "a changed ACL file and a changed redis.config apply live"
equal OK "$(cli r-primary auth reader first)"
secret users --from-literal=users.acl='user auditor on >second ~* +get'
upgrade r --set redis.config='maxmemory-policy allkeys-lfu'
deliver
for pod in $(pods "$SERVERS"); do
  eventually prints '^OK' cli "$(host "$pod")" auth auditor second
  prints '^WRONGPASS' cli "$(host "$pod")" auth reader first
  eventually prints allkeys-lfu cli "$(host "$pod")" config get maxmemory-policy
done
no_restarts
