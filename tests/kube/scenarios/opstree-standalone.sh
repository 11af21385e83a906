# shellcheck shell=bash
# Under the real OpsTree operator: its own probes with no `TLS.ca`, an ACL Secret, and a new password.

# shellcheck source=tests/kube/opstree.sh
. "$ROOT/tests/kube/opstree.sh"

make_operator_secrets DNS:single
secret users --from-literal='user.acl=user app on >app-password ~* +@read'
example redis 'del(.spec | .readinessProbe, .livenessProbe, .TLS.ca) | .spec.acl.secret.secretName = "users"' | k create -f -
eventually has_pods 1
equal OK "$(cli single set key value)"
prints 'sub_path_mount' agent single-0 doctor
start_prometheus podmonitor-operators.yaml redis-agent-opstree
eventually has_data 'redis_agent_role{role="primary", installation="single", component="server"} == 1'

step "a new password takes a restart"
secret redis-secret --from-literal=password=second-password
k rollout restart statefulset single
eventually prints '^value$' cli single --no-auth-warning -a second-password get key
no_restarts
