# The operator's CRDs cannot set a command, so the agent goes in as the image's entrypoint.
ARG AGENT=redis-agent:0.1.0
ARG REDIS=quay.io/opstree/redis:v7.0.15

FROM ${AGENT} AS agent

# The operator runs `sh` and `redis-cli` in this container, so the base must keep both.
FROM ${REDIS}
COPY --from=agent /usr/local/bin/redis-agent /usr/local/bin/redis-agent
# /tmp is the one place that is writable for any user. The examples mount memory there.
ENV REDIS_AGENT_PROFILE=opstree REDIS_AGENT_RUN_DIR=/tmp/redis-agent
# Without `TLS.ca`, the operator's own probes and hooks give redis-cli no CA, and would always fail.
ENV SSL_CERT_FILE=/tls/ca.crt
ENTRYPOINT ["/usr/local/bin/redis-agent", "run"]
CMD []
