#!/usr/bin/env bash
# Runs the demo on a real node if this machine can have one, and in memory if not.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit

why_not() {
  if [[ -n ${IN_MEMORY:-} ]]; then echo "IN_MEMORY is set"
  elif [[ $(uname) != Linux ]]; then echo "a kubelet needs Linux"
  elif ((EUID != 0)); then echo "a kubelet needs root"
  elif ! unshare --net --mount --pid --cgroup --fork true 2>/dev/null; then echo "this machine does not let us create namespaces"
  elif ! hack/tools.sh node helm grpcurl >&2; then echo "its tools could not be fetched"
  elif ! make --silent standins >/dev/null; then echo "its images could not be built"
  elif ! e2e/node/node.sh up; then echo "it did not start"; e2e/node/node.sh down
  fi
}

export NODE_STATE=${TMPDIR:-/tmp}/lastcall-demo-$$
echo "Building. The first time takes a few minutes."
go build -o dist/demo ./e2e/demo || exit
reason=$(why_not)
if [[ -z $reason ]]; then
  trap 'e2e/node/node.sh down' EXIT
  e2e/node/node.sh run dist/demo
else
  echo "No real node, because $reason."
  go build -o dist/in-memory/ ./initd ./controlplane ./e2e/standin && dist/demo -in-memory dist/in-memory
fi
