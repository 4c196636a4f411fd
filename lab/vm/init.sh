#!/busybox sh
# shellcheck shell=dash
# The guest's first process. It makes the machine's files its root, with writes kept in memory, and
# becomes the job that run.sh wrote.
set -e
/busybox mkdir -p /bin /machine /memory /guest
/busybox --install -s /bin
export PATH=/bin

while read -r module; do insmod "/$module"; done </modules
mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose machine /machine
mount -t tmpfs tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/machine,upperdir=/memory/upper,workdir=/memory/work overlay /guest

cd /guest
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
ln -s /proc/self/fd dev/fd
mkdir -p dev/pts job scratch lib/modules
mount -t devpts devpts dev/pts
mount -t tmpfs tmpfs run
# containerd stacks overlays in its folder, which it cannot do on an overlay.
mount -t tmpfs tmpfs scratch
mount -t 9p -o trans=virtio job job
exec switch_root /guest /bin/bash /job/script
