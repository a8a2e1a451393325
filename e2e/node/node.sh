#!/usr/bin/env bash
# A real one-node Kubernetes (etcd, API server, controller manager, scheduler, kube-proxy, kubelet,
# containerd) in its own network, mount, PID and cgroup namespaces. It has no route out, pulls no
# image, and leaves the host's kernel settings alone. Needs root, and `hack/tools.sh node`.
#
#   node.sh with CMD...       start it, run CMD inside it, and stop it
#   node.sh up                start it, and wait until the node is Ready
#   node.sh run CMD...        run CMD inside it, with kubectl on PATH and KUBECONFIG set
#   node.sh down              stop it: every process, mount and interface goes with it
#   node.sh restart PROGRAM   from inside: SIGKILL one of its programs, which then starts again
#
# K8S_BIN    the folder that holds Kubernetes and etcd
# NO_NODE=1  start only etcd and the API server
# RUNTIME    a folder that holds containerd 2 and its shim, to use in place of the machine's containerd
# COREDNS    that program, if pods are to look Services up
# IPV6=1     give the node, pods and Services IPv6 addresses
# NODE_STATE where its data and logs go
set -euo pipefail
self=$(readlink -f "$0")
export NODE_STATE=${NODE_STATE:-${TMPDIR:-/tmp}/lastcall-node} E2E_NODE=$self E2E_LOAD_IMAGE="ctr images import"
export PATH=${K8S_BIN:?set K8S_BIN}:${RUNTIME:+$RUNTIME:}$PATH KUBECONFIG=$NODE_STATE/admin.kubeconfig
export CONTAINERD_ADDRESS=/run/containerd/containerd.sock CONTAINERD_NAMESPACE=k8s.io
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy

within() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "gave up on: $*" >&2; return 1; }
    sleep .1
  done
}

on_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }
delegate() { echo +cpu +cpuset +memory +pids >"$1/cgroup.subtree_control"; }

# On cgroup v2 the node gets a cgroup of its own, which it sees as the root.
cgroup=/sys/fs/cgroup/lastcall-$(cksum <<<"$NODE_STATE" | cut -d' ' -f1)

# A stale pid file must never name somebody else's process.
node_pid() {
  local pid
  pid=$(cat "$NODE_STATE/pid") && grep -qsaF -- "$self" "/proc/$pid/cmdline" && pgrep -P "$pid"
}

up() {
  ((EUID == 0)) || { echo "the node needs root" >&2; exit 1; }
  if node_pid >/dev/null 2>&1; then echo "a node is running in $NODE_STATE: run '$self down' first" >&2; exit 1; fi
  down
  mkdir -p "$NODE_STATE/log"
  ! on_cgroup_v2 || delegate /sys/fs/cgroup
  setsid unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
    "$self" confine </dev/null >"$NODE_STATE/log/boot.log" 2>&1 &
  echo $! >"$NODE_STATE/pid"
  until [[ -e $NODE_STATE/ready ]]; do
    kill -0 $! 2>/dev/null || { tail -n 5 "$NODE_STATE"/log/*.log >&2; exit 1; }
    sleep .1
  done
  disown
}

down() {
  local pid
  if pid=$(node_pid 2>/dev/null); then
    kill -KILL "$pid"
    within 30 test ! -e "/proc/$pid"
  fi
  [[ -e $NODE_STATE/pid ]] || return 0
  [[ ! -d $cgroup ]] || within 30 find "$cgroup" -depth -type d -delete
  rm -rf "$NODE_STATE"
}

case ${1:-} in
up | down) "$1" ;;
run) exec nsenter --target "$(node_pid)" --net --mount --pid --uts --cgroup --ipc --wdns="$PWD" "${@:2}" ;;
with) up; trap down EXIT; "$self" run "${@:2}" ;;
restart) kill -KILL "$(cat "/run/lastcall-node/$2.pid")" ;; # this folder exists only inside
confine)
  ! on_cgroup_v2 || { mkdir "$cgroup"; echo $$ >"$cgroup/cgroup.procs"; }
  exec unshare --cgroup catatonit -- "$self" boot
  ;;
boot) source "$(dirname "$self")/boot.sh"; boot ;;
--) ;; # another script has sourced this one for its functions
*) sed -n '2,17s/^# \{0,1\}//p' "$self"; exit 2 ;;
esac
