# shellcheck shell=bash
# Builds every image that the scenarios use, as archives in $WORK/images. No registry is needed:
# the base images are assembled from this machine's files.

# The overlay driver is not allowed everywhere, and the default isolation wants a cgroup of its own.
builder() { BUILDAH_ISOLATION=chroot buildah --root "$WORK/buildah" --storage-driver vfs "$@"; }

# add_programs ROOT PROGRAM...: copies programs to /usr/local/bin, with the libraries they load.
add_programs() {
  local root=$1 program library
  shift
  mkdir -p "$root"/usr/local/{bin,lib}
  for program; do
    cp -L "$program" "$root/usr/local/bin/"
    for library in $(ldd "$program" | grep -o '/[^ ]*'); do
      case $library in
        */bin/../lib/*) cp -L "$library" "$root/usr/local/lib/" ;;
        *) cp -L --parents "$library" "$root" ;;
      esac
    done
  done
}

add_busybox() {
  local applet
  mkdir -p "$1"/{bin,etc,tmp}
  cp "$WORK/debian/bin/busybox" "$1/bin/"
  for applet in $("$1/bin/busybox" --list); do [[ -e $1/bin/$applet ]] || ln -s busybox "$1/bin/$applet"; done
}

# commit_image NAME ROOT TRANSPORT: with no transport, the image stays in buildah's store.
commit_image() {
  local container
  container=$(builder from scratch)
  cp -a "$2/." "$(builder mount "$container")"
  builder config --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
  builder commit -q --rm "$container" "$3localhost/$1:test" >/dev/null
  rm -rf "$2"
}

# image NAME FILL...: runs FILL with an empty root as its last argument, and archives the result.
image() {
  local root=$WORK/root
  rm -rf "$root" "$WORK/images/$1.tar" && mkdir -p "$root"
  "${@:2}" "$root"
  commit_image "$1" "$root" "docker-archive:$WORK/images/$1.tar:"
}

image_once() { [[ -f $WORK/images/$1.tar ]] || image "$@"; }

# As in a stock image, there is nothing of the agent's here.
fill_server() {
  add_busybox "$2"
  add_programs "$2" "$SERVER_PREFIXES/$1"/bin/redis-{server,cli}
}

# KubeBlocks' backup Jobs run bash in the server's image, and the stock images have it.
fill_server_with_bash() { fill_server "$@" && add_programs "$2" /bin/bash; }

fill_client() {
  fill_server redis-8.8.0 "$1"
  add_programs "$1" "$WORK/../debug/examples/kube-writer" /usr/bin/openssl
}

fill_minio() { add_busybox "$1" && cp -L "$SERVER_PREFIXES/.minio/bin/minio" "$1/bin/"; }
fill_prometheus() { add_busybox "$1" && add_programs "$1" "$(command -v prometheus)"; }
# bash brings the dynamic loader with it, which some builds of kubectl need.
fill_kubeblocks_tools() { add_busybox "$1" && add_programs "$1" /bin/bash && cp -L "$KUBE_TEST_KUBEBLOCKS"/tools/* "$1/bin/"; }
fill_musl() { add_busybox "$1" && cp -a "$WORK/debian/lib" "$1/"; }

# KubeBlocks runs this script to put the program into each of its backup and restore Jobs.
fill_datasafed() {
  add_busybox "$1"
  mkdir "$1/scripts" && cp -L "$KUBE_TEST_KUBEBLOCKS/datasafed" "$1/"
  # shellcheck disable=SC2016
  install <(echo '#!/bin/sh' && echo 'exec cp /datasafed "$1/"') "$1/scripts/install-datasafed.sh"
}

# A program that obeys this nsswitch.conf loads a module, and resolves no name.
fill_debian() {
  add_busybox "$1"
  add_programs "$1" /bin/bash
  cp -L --parents "/lib/$(gcc -print-multiarch)/libnss_compat.so.2" "$1"
  echo 'hosts: compat' >"$1/etc/nsswitch.conf"
}

# Stands in for the rust image: this machine's toolchain, gcc, and the locked crates.
make_builder_image() {
  local root=$WORK/root sysroot gcc
  sysroot=$(rustc --print sysroot) gcc=$(gcc -dumpversion)
  rm -rf "$root" && mkdir -p "$root"/{.cargo,usr/bin}
  add_busybox "$root"
  dpkg -L libc6-dev linux-libc-dev {cpp,gcc}-"$gcc" "libgcc-$gcc-dev" | grep -E '^/usr/(include|lib)/' |
    grep -vE 'san\.|/lto1$' | xargs sh -c 'find -L "$@" -maxdepth 0 -type f' sh | xargs cp -L --parents -t "$root"
  cp -L --parents "/lib/$(gcc -print-multiarch)/libmvec.so.1" "$root"
  add_programs "$root" /usr/bin/{cc,as,ld,ar} "$(gcc -print-prog-name=cc1)" "$sysroot"/bin/{rustc,cargo}
  # gcc looks for its parts relative to itself.
  mv "$root/usr/local/bin/cc" "$root/usr/bin/"
  mkdir "$root/usr/local/lib/rustlib"
  cp -a "$sysroot/lib/rustlib/$(rustc --print host-tuple)" "$root/usr/local/lib/rustlib/"
  cargo vendor -q --locked "$root/vendor" >/dev/null
  printf '[source.crates-io]\nreplace-with = "local"\n[source.local]\ndirectory = "/vendor"\n' >"$root/.cargo/config.toml"
  commit_image builder "$root" ""
}

# Builds the whole Dockerfile, and leaves its binary at $WORK/redis-agent.
build_dockerfile() {
  local container
  unpack_debian_packages
  make_builder_image
  builder bud --pull-never --build-arg BUILDER=localhost/builder:test -t localhost/built:test .
  container=$(builder from --pull-never localhost/built:test)
  install "$(builder mount "$container")/usr/local/bin/redis-agent" "$WORK/redis-agent"
  rm -rf "$WORK/buildah"
}

# The Dockerfile's last stage, around a binary that is built already.
build_agent_image() {
  local archive=$WORK/images/redis-agent.tar context=$WORK/context
  mkdir -p "$context" && cp "$1" "$context/redis-agent"
  # shellcheck disable=SC2016
  sed -n '/^FROM ${BASE}/,$ {s/${BASE}/scratch/; s/--from=build //; p}' Dockerfile >"$context/Dockerfile"
  rm -f "$archive"
  builder bud --pull-never -t "docker-archive:$archive:localhost/redis-agent:test" "$context"
}

# build_opstree_image NAME SERVER
build_opstree_image() {
  local archives=docker-archive:$WORK/images
  rm -f "$WORK/images/$1.tar"
  builder bud --build-arg "AGENT=$archives/redis-agent.tar" --build-arg "REDIS=$archives/$2.tar" \
    -t "$archives/$1.tar:localhost/$1:test" config/opstree
}

unpack_debian_packages() {
  [[ ! -x $WORK/debian/bin/busybox ]] || return 0
  mkdir -p "$WORK/debian"
  (cd "$WORK/debian" && apt-get download -qq -o APT::Sandbox::User=root musl busybox-static &&
    for package in *.deb; do dpkg -x "$package" .; done)
}

build_images() {
  local server
  SERVER_PREFIXES=$(realpath "$(scripts/get-servers)")
  mkdir -p "$WORK/images"
  unpack_debian_packages
  for server in redis-6.2.6 redis-7.0.12 redis-8.8.0; do image_once $server fill_server $server; done
  image_once busybox add_busybox
  image_once musl fill_musl
  image_once debian fill_debian
  image_once prometheus fill_prometheus
  image_once minio fill_minio
  cargo build -q --workspace --example kube-writer
  image client fill_client
  [[ -n ${KUBE_TEST_BINARY:-} ]] || build_dockerfile
  build_agent_image "${KUBE_TEST_BINARY:-$WORK/redis-agent}"
  build_opstree_image opstree redis-7.0.12
  [[ -z ${KUBE_TEST_OPSTREE:-} ]] || build_opstree_image opstree-6.2 redis-6.2.6
  if [[ -n ${KUBE_TEST_KUBEBLOCKS:-} ]]; then
    image redis-7.2.4 fill_server_with_bash redis-7.2.4
    image kubeblocks-tools fill_kubeblocks_tools
    [[ ! -f $KUBE_TEST_KUBEBLOCKS/datasafed ]] || image datasafed fill_datasafed
  fi
  rm -rf "$WORK/buildah"
}
