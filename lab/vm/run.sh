#!/bin/bash
# Usage: run.sh COMMAND...
# Runs a command on Debian's 6.1 kernel under QEMU's software emulation, and exits with its status.
# The guest has cgroup v2 alone, and no network device. It sees this machine's files, and its
# changes to them end with it.
#
#   VM_TIMEOUT  seconds after which the guest is stopped (default 3600)
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=lab/vm/machine.sh
. "$here/machine.sh"

# Hardening is costly here. With random addresses, QEMU translates each process's code anew.
QUICK='norandmaps mitigations=off init_on_alloc=0'

(($#)) || die "usage: run.sh COMMAND..."
"$here/setup.sh"

job=$(mktemp -d -t blixt-vm.XXXXXX)
trap 'rm -r "$job"' EXIT

# The initramfs has only the modules that it takes to reach the rest.
mkdir "$job/boot"
install "$VM/busybox" "$job/boot/busybox"
install "$here/init.sh" "$job/boot/init"
modprobe -d "$VM" -S "$(ls "$VM/lib/modules")" --show-depends -a virtio_pci 9pnet_virtio 9p overlay |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
  cp "$module" "$job/boot"
  echo "${module##*/}"
done >"$job/boot/modules"
(cd "$job/boot" && find . | ./busybox cpio -o -H newc) >"$job/initramfs"

cat >"$job/script" <<END
$(declare -p PATH HOME BLIXT_CACHE BLIXT_DIST)
export TMPDIR=/scratch
mount --bind ${VM@Q}/lib/modules /lib/modules
# Namespaces get their bridge-nf sysctls from this module, which nothing loads on demand.
modprobe br_netfilter
ip link set lo up
stty -opost
echo "Linux \$(uname -r)"
cd ${PWD@Q} && ${*@Q}
echo \$? >/job/status
echo o >/proc/sysrq-trigger
sleep inf
END

# The guest's clock counts instructions, so a test's time limits hold however slow emulation is.
timeout --foreground "${VM_TIMEOUT:-3600}" "$QEMU" -nodefaults -nic none -display none -no-reboot \
  -accel tcg -machine "$MACHINE" -cpu "$CPU" -icount shift=0 -m 4G -serial stdio \
  -kernel "$VM/kernel" -initrd "$job/initramfs" \
  -append "console=$CONSOLE loglevel=3 panic=-1 oops=panic $QUICK" \
  -virtfs local,mount_tag=machine,path=/,security_model=none,readonly=on,multidevs=remap \
  -virtfs "local,mount_tag=job,path=$job,security_model=none" </dev/null ||
  die "QEMU failed, or ran out of time"
[[ -s $job/status ]] || die "the guest stopped before its command ended"
exit "$(<"$job/status")"
