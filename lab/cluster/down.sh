#!/bin/bash
# Usage: down.sh STATE [PID...]
# Removes the lab in STATE, also one that started only halfway. With PIDs, waits for them to end.
set -euo pipefail
STATE=${1:?usage: down.sh STATE [PID...]}

is_running() { grep -qs '^State:.[^Z]' "/proc/$1/status"; }
for pid in "${@:2}"; do
  while [[ -d $STATE ]] && is_running "$pid"; do sleep 0.5; done
done

# The file marks the directory as a lab's, and its lock admits one remover at a time.
{ exec 9<"$STATE/cgroups"; } 2>/dev/null || exit 0
flock 9

# Every process of the lab is in its cgroups, which can be removed only once they are empty.
# Mounts and links go with the hosts' namespaces.
deadline=$((SECONDS + 60))
while read -r root; do
  until [[ ! -d $root ]] || find "$root" -depth -type d -exec rmdir {} + 2>/dev/null; do
    ((SECONDS < deadline)) || {
      echo "blixt: still in use: $root" >&2
      exit 1
    }
    mapfile -t pids < <(find "$root" -name cgroup.procs -exec cat {} + 2>/dev/null)
    # A process of another PID namespace is listed as 0, which to kill means our own group.
    for pid in "${pids[@]}"; do ((pid == 0)) || kill -KILL "$pid" 2>/dev/null || true; done
    sleep 0.1
  done
done <&9
rm -rf --one-file-system "$STATE"
