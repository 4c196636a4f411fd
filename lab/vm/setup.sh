#!/bin/bash
# Installs QEMU, and unpacks Debian's 6.1 kernel and a static BusyBox in the cache, once.
set -euo pipefail
# shellcheck source=lab/vm/machine.sh
. "$(dirname "$0")/machine.sh"

if have "$QEMU" && have modprobe && [[ -d $VM ]]; then exit; fi
if ((EUID != 0)) || ! have apt-get; then die "root and apt are needed, to get QEMU and a kernel"; fi
echo "setup: QEMU and Debian's 6.1 kernel" >&2
exec >/dev/null
mkdir -p "$BLIXT_CACHE"
cd "$(mktemp -d -p "$BLIXT_CACHE")"
trap 'rm -r "$PWD"' EXIT

apt-get update
kernel=$(apt-cache pkgnames linux-image-6.1.0- | grep -x "linux-image-6.1.0-[0-9]*-$FLAVOUR" |
  sort --version-sort | tail -1) || die "apt has no 6.1 kernel: add Debian 12 to its sources"
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$QEMU_PACKAGE" kmod
apt-get download "$kernel" busybox-static
for package in ./*.deb; do dpkg -x "$package" vm; done
depmod -b vm "$(ls vm/lib/modules)"
mv vm/boot/vmlinuz-* vm/kernel
find vm -path '*/bin/busybox' -exec mv {} vm \;
rm -rf "$VM"
mv vm "$VM"
