# shellcheck shell=bash
# The plain manifest, and the binary in other people's images.

make_secrets DNS:redis-0.redis
secret redis-tls --from-file=first
secret redis-auth --from-literal=password=first-password
sed 's|image: .*/redis:.*|image: localhost/redis-8.8.0:test|; s|image: redis-agent:.*|image: localhost/redis-agent:test|' \
  "$ROOT/config/kubernetes/statefulset.yaml" | k create -f -
start_client
await_ready app=redis
equal PONG "$(cli redis-0.redis ping)"
equal primary "$(k exec redis-0 -c agent -- redis-agent role)"

step "it runs and resolves names under busybox, glibc and musl, and replaces a running copy"
script='set -e
  /agent/redis-agent status --json --url https://redis-0.redis:9121
  /agent/redis-agent serve --run-dir /agent/run --data-dir /agent &
  until test -S /agent/run/agent.sock; do kill -0 $!; sleep 0.2; done
  /agent/redis-agent install /agent
  /agent/redis-agent --version
  kill -0 $!'
for image in busybox debian musl; do
  tool_pod $image $image 'mount("agent"; {emptyDir: {}}) | mount("client"; {secret: {secretName: "client"}}) |
    .spec.containers[0].env = [{name: "REDIS_AGENT_TLS_DIR", value: "/client"}] |
    .spec.initContainers = [.spec.containers[0] | del(.command) +
      {name: "install", image: "localhost/redis-agent:test", args: ["install", "/agent"]}]' sh -c "$script"
done
for image in busybox debian musl; do
  eventually prints 'Succeeded|Failed' pod_field $image .status.phase
  equal Succeeded "$(pod_field $image .status.phase)"
  prints '"ready": ?true' k logs $image -c main
done
