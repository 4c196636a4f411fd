# shellcheck shell=bash disable=SC2034
# Where the guest's kernel is kept, and all that depends on the architecture.

# shellcheck source=scripts/env.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/env.sh"

VM=$BLIXT_CACHE/vm
QEMU=qemu-system-$(uname -m)

# The processors are old ones, since newer instructions are slow to emulate.
case $(uname -m) in
  x86_64) FLAVOUR=amd64 QEMU_PACKAGE=qemu-system-x86 MACHINE=q35 CPU=Westmere CONSOLE=ttyS0 ;;
  aarch64) FLAVOUR=arm64 QEMU_PACKAGE=qemu-system-arm MACHINE=virt CPU=cortex-a72 CONSOLE=ttyAMA0 ;;
  *) die "no guest is defined for $(uname -m): see lab/vm/machine.sh" ;;
esac
