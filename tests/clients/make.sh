#!/usr/bin/env bash
# The real clients of `scripts/bench handover`. Their libraries are installed in target/clients.
#
#   tests/clients/make.sh build   makes them ready to run
#   tests/clients/make.sh lint    runs each language's linters
#
# Every client takes its addresses and secrets from variables, and prints one line for each event:
#
#   MILLISECONDS ok NUMBER    the write, job or message with that number went through
#   MILLISECONDS reply TEXT   the application got an error reply from the server
#   MILLISECONDS error TEXT   the application got any other error, such as a closed connection
#
# Needs Python 3.11 with venv, Node.js 20 with npm, Go, and Java 17 with Maven.
set -euo pipefail

sources=$(realpath "$(dirname "$0")")
target=${CARGO_TARGET_DIR:-$sources/../../target}/clients

# install_once FILE COMMAND...: again only if the file that pins the versions has changed.
install_once() { cmp -s "$1" installed || { "${@:2}" && cp "$1" installed; }; }

install_python() { python3 -m venv --clear .venv && .venv/bin/pip install -q --disable-pip-version-check --no-compile -r requirements.txt; }
install_java() { rm -rf lib && mvn -q -B dependency:copy-dependencies -DoutputDirectory=lib; }

build_python() { install_once requirements.txt install_python; }
build_node() { install_once package.json npm install --silent --ignore-scripts --no-audit && node_modules/.bin/tsc; }
build_go() { go build -buildvcs=false -o writer; }
build_java() { install_once pom.xml install_java && javac -J-XX:TieredStopAtLevel=1 -Xlint:all,-path -Werror -cp 'lib/*' Writer.java; }

lint_python() { build_python && .venv/bin/ruff check -q ./*.py && .venv/bin/ruff format -q --diff ./*.py && .venv/bin/mypy ./*.py; }
lint_node() { build_node; }
lint_go() { gofmt -d . | diff /dev/null - && go vet; }
lint_java() { build_java; }

case ${1:-} in build | lint) ;; *) sed -n '2,13s/^# \?//p' "$0" >&2; exit 2 ;; esac
mkdir -p "$target"
cp -r "$sources"/*/ "$target"
started=()
for language in python node go java; do
  (cd "$target/$language" && "$1_$language") &
  started+=($!)
done
status=0
for pid in "${started[@]}"; do wait "$pid" || status=1; done
((status == 0))
