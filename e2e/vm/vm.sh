#!/usr/bin/env bash
# Runs a command in a virtual machine with Debian's kernel and cgroup v2, and exits as the command does.
# The guest sees this machine's files under Debian's packages for its architecture, and what it writes is thrown away.
# It has no network, except through the tap device $TAP. Needs `hack/vmtools.sh`.
#
#   vm.sh amd64|arm64 CMD...
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
arch=$1
guest=$here/../../.tools/vm/$arch
kernel=$(ls "$guest/usr/lib/modules")
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT
mkdir -p "$work"/{mail,initramfs/{bin,modules}}

printf 'export PATH=%q HOME=%q TMPDIR=/var/tmp\ncd %q\n' "/usr/sbin:/usr/bin:$PATH" "$HOME" "$PWD" >"$work/mail/command"
printf '%q ' "${@:2}" >>"$work/mail/command"

cp "$here/init.sh" "$work/initramfs/init"
cp "$guest/usr/bin/busybox" "$work/initramfs/bin/"
# Their numbers keep them in the order in which they must be loaded.
modprobe --dirname "$guest" --set-version "$kernel" --all --show-depends virtio_{pci,blk,net} 9pnet_virtio 9p overlay ext4 |
  awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
  while read -r number module; do cp "$module" "$work/initramfs/modules/$number-${module##*/}"; done
(cd "$work/initramfs" && find . | cpio --quiet --create --format newc >../initrd)
mkfs.ext4 -q -O ^has_journal -E lazy_itable_init=0 "$work/disk" 20G >/dev/null

case $arch in
amd64) qemu=(qemu-system-x86_64 -machine q35) console=ttyS0 ;;
arm64) qemu=(qemu-system-aarch64 -machine virt -cpu cortex-a72) console=ttyAMA0 ;;
esac
share() { qemu+=(-virtfs "local,mount_tag=$1,path=$2,security_model=none,multidevs=remap,readonly=$3"); }
share host / on
share guest "$guest" on
share mail "$work/mail" off
[[ -z ${TAP:-} ]] || qemu+=(-netdev "tap,id=tap,ifname=$TAP,script=no,downscript=no" -device virtio-net-pci,netdev=tap,romfile=)

"${qemu[@]}" -accel tcg,thread=multi -smp 2 -m 6G -nodefaults -display none -no-reboot -serial stdio \
  -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" -kernel "$guest/boot/vmlinuz-$kernel" -initrd "$work/initrd" \
  -append "console=$console loglevel=2 panic=-1 mitigations=off cgroup_no_v1=all" </dev/null &
wait $!
exit "$(cat "$work/mail/status" || echo 125)"
