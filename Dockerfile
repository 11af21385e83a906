# The builder runs as the platform that the image is for, so no cross toolchain is needed.
ARG BUILDER=docker.io/library/rust:1.95-bookworm
ARG BASE=scratch

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Static, because `install` copies the binary into other people's images.
RUN target=$(rustc --print host-tuple) \
 && . agent/static.env \
 && cargo build --release --locked --target "$target" --package redis-agent \
 && mv "target/$target/release/redis-agent" /redis-agent \
 && rm -r target

# scripts/release and the Kubernetes tests build this stage alone, around a binary that they already have.
FROM ${BASE}
LABEL org.opencontainers.image.title="redis-agent" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /redis-agent /usr/local/bin/redis-agent
ENV PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
EXPOSE 9121
ENTRYPOINT ["/usr/local/bin/redis-agent"]
CMD ["serve"]
