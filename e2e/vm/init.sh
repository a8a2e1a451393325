#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It builds the root, runs the command that vm.sh left, and turns the machine off.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /host /guest /disk /new
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module" 2>/dev/null || true; done # some need a processor that we lack

share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
share host /host ro,cache=loose
share guest /guest ro,cache=loose
mount -t ext4 /dev/vda /disk
mkdir -p /disk/up /disk/work /disk/tmp
mount -t overlay -o lowerdir=/guest:/host,upperdir=/disk/up,workdir=/disk/work overlay /new
# A container runtime cannot keep its layers on an overlay.
chmod 1777 /disk/tmp
mount --bind /disk/tmp /new/var/tmp

mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs devtmpfs /new/dev
mount -t tmpfs tmpfs /new/run
mkdir /new/dev/pts /new/dev/shm /new/run/lastcall-vm
mount -t devpts devpts /new/dev/pts
mount -t tmpfs tmpfs /new/dev/shm
ln -s /proc/self/fd /new/dev/fd
share mail /new/run/lastcall-vm rw
ip link set lo up

exec switch_root /new /bin/sh -c \
  'cd /run/lastcall-vm; { /bin/bash command; echo $? >status; } </dev/null 2>&1 | cat; busybox poweroff -f'
