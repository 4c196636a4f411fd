# shellcheck shell=bash
# The lab's cgroups, v1 or v2. Sourced by up.sh, in the state directory.
#
#   blixt-lab-XXXXXX/HOST/          the root of the host's cgroup namespace
#   blixt-lab-XXXXXX/HOST/system/   the host's own processes
#   blixt-lab-XXXXXX/HOST/kubepods/ made by kubelet
#
# In v2 a cgroup may hold processes or hand controllers to its children, but not both. That is why
# `system` exists, and why the lab cannot nest below the caller's cgroup as it does in v1.

CGROUPS=/sys/fs/cgroup

is_cgroup_v2() { [[ $(stat -f -c %T $CGROUPS) == cgroup2fs ]]; }

# Hands the controllers that kubelet needs to a v2 cgroup's children.
delegate() {
  is_cgroup_v2 || return 0
  echo '+cpu +cpuset +memory +pids' >"$1/cgroup.subtree_control" ||
    die "cannot enable the cpu, cpuset, memory and pids controllers in $1"
}

new_cgroup() {
  local file
  mkdir "$1"
  # A v1 cpuset starts empty, and then accepts no process.
  for file in cpuset.cpus cpuset.mems; do
    is_cgroup_v2 || [[ ! -f $1/$file ]] || cat "$1/../$file" >"$1/$file"
  done
}

# Makes the lab's cgroup in each hierarchy, and lists them in the file `cgroups`.
new_lab_cgroups() {
  local name controllers path root
  name=$(mktemp -u blixt-lab-XXXXXX)
  if is_cgroup_v2; then
    delegate $CGROUPS
    echo "$CGROUPS/$name"
  else
    while IFS=: read -r _ controllers path; do
      controllers=${controllers#name=}
      root=$CGROUPS/${controllers:-unified}${path%/}
      [[ ! -d $root ]] || echo "$root/$name"
    done </proc/$$/cgroup
  fi >cgroups
  while read -r root; do new_cgroup "$root" && delegate "$root"; done <cgroups
}

new_host_cgroups() {
  local root
  while read -r root; do new_cgroup "$root/$1" && new_cgroup "$root/$1/system"; done <cgroups
}

# A cgroup namespace is rooted where its maker was, so a host starts in its root and moves down.
vacate_host_cgroups() {
  local root pid
  while read -r root; do
    for pid in $(<"$root/$1/cgroup.procs"); do echo "$pid" >"$root/$1/system/cgroup.procs"; done
    delegate "$root/$1"
  done <cgroups
}

# Mounted from inside its cgroup namespace, each hierarchy shows a host only its own subtree.
mount_host_cgroups() {
  local controllers directory
  if is_cgroup_v2; then
    on "$1" mount -t cgroup2 cgroup2 $CGROUPS
    return
  fi
  on "$1" mount -t tmpfs tmpfs $CGROUPS
  while IFS=: read -r _ controllers _; do
    directory=$CGROUPS/${controllers#name=}
    if [[ $controllers ]]; then
      on "$1" mount -o X-mount.mkdir,"$controllers" -t cgroup cgroup "$directory"
    else
      on "$1" mount -o X-mount.mkdir -t cgroup2 cgroup2 $CGROUPS/unified
    fi
  done </proc/$$/cgroup
}
