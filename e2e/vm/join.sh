#!/usr/bin/env bash
# Makes the guest of vm.sh the second node of node.sh's cluster, and runs until the guest is ended.
#
#   join.sh KUBECONFIG ADDRESS IMAGE_ARCHIVE...   ADDRESS is the guest's, on the first node's bridge
set -euo pipefail
[[ -d /run/lastcall-vm ]] || { echo "this sets up a whole machine, so it runs only under vm.sh" >&2; exit 1; }
source "$(dirname "$0")/../node/node.sh" --
source "$(dirname "$0")/../node/boot.sh"
name=vm node_ip=10.245.0.1 pods=10.245.0.0/16

mkdir -p "$NODE_STATE/log" /run/lastcall-node
cp "$1" "$KUBECONFIG"
cd "$NODE_STATE"
trap 'tail -n 5 log/*.log' EXIT
mount --make-rshared /
modprobe br_netfilter
network
ip addr add "$2/$pod_bits" dev eth0
ip link set eth0 up
runtime
for archive in "${@:3}"; do ctr images import "$archive" >/dev/null; done
worker
wait
