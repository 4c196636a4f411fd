# shellcheck shell=bash
# Using a running lab. Sourced with STATE set to its directory, as its env.sh does.

# shellcheck source=scripts/env.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/env.sh"

# Moves this shell to a cgroup of the lab, in every hierarchy.
join_cgroup() {
  local root
  while read -r root; do echo "$BASHPID" >"$root/$1/cgroup.procs"; done <"$STATE/cgroups"
}

# on HOST COMMAND...: runs a command on a lab host, without the caller's environment.
on() (
  [[ -f $STATE/$1.pid ]] || die "no host '$1' in $STATE"
  join_cgroup "$1/system"
  # etcd 3.4 runs on arm64 only when told to.
  exec env -i PATH="$PATH" HOME="$STATE" KUBECONFIG="$STATE/admin.conf" ETCD_UNSUPPORTED_ARCH=arm64 \
    nsenter --target "$(<"$STATE/$1.pid")" --mount --uts --ipc --net --pid --cgroup \
    env -C "$PWD" "${@:2}"
)

kubectl() { on cp kubectl "$@"; }

nodes() { find "$STATE" -maxdepth 1 -name 'node?.pid' -printf '%f\n' | cut -d. -f1 | sort; }

# load_image TAR: imports an image on every node.
load_image() {
  local node
  for node in $(nodes); do on "$node" ctr -n k8s.io images import "$1" >/dev/null || return; done
}

# load_echo NAME:TAG...: imports Gateway API's echo server on every node, under these names.
load_echo() {
  local node
  ENTRYPOINT=echo-basic "$BLIXT_ROOT/scripts/image.sh" "$STATE/echo.tar" localhost/echo:lab \
    "$BLIXT_CACHE/gateway-api/echo-basic" && load_image "$STATE/echo.tar" || return
  for node in $(nodes); do
    on "$node" ctr -n k8s.io images tag --force localhost/echo:lab "$@" >/dev/null || return
  done
}

# install_gateway_api standard|experimental|v1alpha2
install_gateway_api() {
  kubectl apply --server-side --force-conflicts -f "$BLIXT_CACHE/gateway-api/$1.yaml" >/dev/null &&
    kubectl wait --for condition=Established crd --all >/dev/null
}

# Installs what `make dist` wrote, as a user would, and waits until it runs.
install_blixt() {
  local dist=${BLIXT_DIST:-$BLIXT_ROOT/dist}
  [[ -f $dist/install.yaml ]] || die "no $dist/install.yaml: run make dist"
  load_image "$dist/image.tar" && kubectl apply -f "$dist/install.yaml" >/dev/null &&
    kubectl -n blixt-system rollout status --timeout "${TIMEOUT:-120}s" daemonset >/dev/null
}
