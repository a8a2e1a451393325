#!/usr/bin/env bash
# Installs QEMU, and unpacks Debian's kernel and shell tools for each architecture into .tools/vm, for `make e2e-vm`.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "$0")/tools.sh" --

get_guest() {
  local arch=$1 into=$tools/vm/$1 work kernel deb dir apt
  [[ ! -e $into.complete ]] || return 0
  say "fetching Debian's kernel and shell tools for $arch"
  work=$(mktemp -d)
  chmod 755 "$work"
  mkdir -p "$work"/{lists,archives}/partial
  # Lists of its own leave the machine's architectures as they are.
  apt=(-qq -o "APT::Architecture=$arch" -o "APT::Architectures::=$arch" -o APT::Sandbox::User=root
    -o "Dir::State=$work" -o Dir::State::status=/dev/null -o "Dir::Cache=$work")
  apt-get "${apt[@]}" update
  apt-get "${apt[@]}" install --yes --download-only --no-install-recommends \
    bash busybox-static coreutils dash findutils grep kmod procps sed util-linux >/dev/null
  kernel=$(apt-cache "${apt[@]:1}" depends "linux-image-$arch" | grep -o -m 1 'linux-image-[0-9].*')
  (cd "$work/archives" && apt-get "${apt[@]}" download "$kernel")

  rm -rf "$into"
  for dir in bin sbin lib lib64; do mkdir -p "$into/usr/$dir" && ln -s "usr/$dir" "$into/$dir"; done
  for deb in "$work"/archives/*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$into"; done
  depmod --basedir "$into" "${kernel#linux-image-}"
  rm -rf "$work"
  touch "$into.complete"
}

system_packages qemu-system-x86_64:qemu-system-x86 qemu-system-aarch64:qemu-system-arm depmod:kmod cpio:cpio mkfs.ext4:e2fsprogs
get_guest amd64
get_guest arm64
