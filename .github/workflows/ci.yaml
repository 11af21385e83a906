# Runs the tests. For a tag such as v1.2.3, it also builds and publishes a release: see docs/releasing.md.
name: CI

on:
  push:
    branches: [main]
    tags: ["v[0-9]*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  DEBIAN_FRONTEND: noninteractive

jobs:
  # The Kubernetes scenarios of .ci/run are not here. Their sandbox needs cgroup v1, and GitHub's runners have v2.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: docker.io/library/rust:1.95-bookworm
      # The tests of partitions make network namespaces.
      options: --init --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Install the tools
        run: |
          apt-get update -qq
          apt-get install -qq --yes --no-install-recommends \
            age iproute2 jq nftables openssl prometheus prometheus-redis-exporter zstd
          rustup component add clippy rustfmt
      - run: cargo fmt --all --check
      - run: scripts/check-licenses
      - run: >-
          cargo clippy --locked --workspace --all-targets --features redis-agent-simulation/servers -- --deny warnings
      - run: cargo test --locked
      - run: TEST_ALL=1 scripts/test

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install from the packaged crate, with the oldest Rust that we support
        run: |
          RUSTUP_TOOLCHAIN=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' Cargo.toml)
          export RUSTUP_TOOLCHAIN
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
          cargo package --locked --no-verify --package redis-agent
          tar -xf target/package/redis-agent-*.crate -C "$RUNNER_TEMP"
          cargo install --locked --debug --path "$RUNNER_TEMP"/redis-agent-*/
          redis-agent --version

  build:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: docker.io/library/rust:1.95-bookworm
      # For buildah.
      options: --privileged
    outputs:
      registry: ${{ steps.release.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # scripts/release reads the earlier tags.
          fetch-depth: 0
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Install the tools
        run: |
          apt-get update -qq
          apt-get install -qq --yes --no-install-recommends \
            buildah gcc-aarch64-linux-gnu jq libc6-dev-arm64-cross qemu-user
          rustup target add aarch64-unknown-linux-gnu
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Build the release
        id: release
        run: |
          registry=ghcr.io/${GITHUB_REPOSITORY,,}
          scripts/release "$registry" "$GITHUB_REF_NAME"
          echo "registry=$registry" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  # Only this job may write, and it runs no code of the repository or of its dependencies.
  publish:
    needs: [test, install, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ needs.build.outputs.registry }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Push the image, then the charts that use it
        env:
          TOKEN: ${{ github.token }}
        run: |
          sha256sum --check SHA256SUMS
          skopeo login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          version=${GITHUB_REF_NAME#v}
          skopeo copy --all "oci-archive:redis-agent-$version-image.tar" "docker://$REGISTRY/redis-agent:$version"
          for chart in *.tgz; do helm push "$chart" "oci://$REGISTRY/charts"; done
      - name: Attach the files to a GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          options=(--repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || options+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${options[@]}" redis-agent-* SHA256SUMS
