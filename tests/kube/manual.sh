# shellcheck shell=bash
# Runs the manual's commands from its pages, as a reader would in a checkout of their own.

# Only the images differ from what a reader has. The first rule is for the agent, the second for the servers.
with_test_images() {
  sed -E 's#(registry\.example/)?redis-agent:[0-9]+\.[0-9]+\.[0-9]+#localhost/redis-agent:test#g
    s#docker\.io/library/redis:([0-9.]+)#localhost/redis-\1:test#g' "$@"
}

# The pages name the chart by its path and give no namespace.
prepare_reader() {
  mkdir -p config/helm && rm -rf config/helm/redis-agent && cp -rL "$CHART" config/helm/
  with_test_images -i config/helm/redis-agent/values.yaml
  kubectl config view --minify -o json | jq --arg namespace "$NAMESPACE" \
    '{apiVersion, kind, "current-context", contexts} | .contexts[0].context.namespace = $namespace' >reader-context
}

# commands_of PAGE HEADING [NUMBER...]: prints the fenced blocks between that heading of docs/PAGE and the next
# heading, as a script. An `sh` block is commands. A block that starts with `# NAME.yaml` writes that file.
# Other blocks are left out. The numbers choose among the blocks of those two kinds, from 1.
commands_of() {
  awk -v heading="$2" -v wanted="${*:3}" '
    function take() { count++; return wanted == "" || index(" " wanted " ", " " count " ") }
    /^ *```/ {
      if (in_block) { if (is_taken && is_file) print "END_OF_FILE"; in_block = is_taken = is_file = 0; next }
      in_block = 1; opened = NR; indent = index($0, "`")
      taken += is_taken = in_section && $1 == "```sh" && take()
      next
    }
    !in_block && /^#+ / { sub(/^#+ /, ""); in_section = $0 == heading }
    in_block { $0 = substr($0, indent) }
    in_block && in_section && NR == opened + 1 && /^# [-a-z0-9]+\.yaml$/ && !is_taken && take() {
      is_taken = is_file = 1; taken++
      print "cat >" $2 " <<\\END_OF_FILE"
    }
    is_taken
    END {
      if (taken && taken >= split(wanted, numbers)) exit
      print FILENAME " lacks the commands " wanted " under the heading: " heading >"/dev/stderr"
      exit 1
    }' "$ROOT/docs/$1"
}

# follow PAGE HEADING [NUMBER...]: runs those blocks in one shell, and fails at the first command that fails.
# FOLLOW_EDIT is a sed script for what a reader must fill in, such as the name of their bucket.
follow() {
  local script
  script=$(commands_of "$@" | with_test_images | sed -E "${FOLLOW_EDIT:-}") || return
  [[ -e reader-context && -n ${READER_IS_PREPARED:-} ]] || { prepare_reader && READER_IS_PREPARED=yes; }
  KUBECONFIG=$PWD/reader-context:${KUBECONFIG:-$HOME/.kube/config} \
    timeout $((2 * PATIENCE)) bash -euo pipefail -c "$script" </dev/null ||
    fail "docs/$1, under \"$2\", exit code $?: $script"
}
