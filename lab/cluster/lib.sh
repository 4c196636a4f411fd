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
  nodes | xargs -P 0 -I NODE "$STATE/run" on NODE ctr -n k8s.io images import "$1" >/dev/null
}

# load_program BINARY NAME:TAG: imports an image that runs one program, on every node.
load_program() {
  local archive=$STATE/${1##*/}.tar
  ENTRYPOINT=${1##*/} "$BLIXT_ROOT/scripts/image.sh" "$archive" "$2" "$1" && load_image "$archive"
}

# load_echo [TAG]: imports Gateway API's echo server, built from its module, under upstream's name.
load_echo() {
  load_program "$BLIXT_CACHE/gateway-api/echo-basic" \
    "registry.k8s.io/gateway-api/echo-basic:${1:-v1.6.0-dev.2}"
}

# install_gateway_api standard|experimental|v1alpha2
install_gateway_api() {
  kubectl apply --server-side --force-conflicts -f "$BLIXT_CACHE/gateway-api/$1.yaml" >/dev/null &&
    kubectl wait --for condition=Established crd --all >/dev/null
}

# Installs what `make dist` wrote, as a user would, and waits until it runs.
install_blixt() {
  [[ -f $BLIXT_DIST/install.yaml ]] || die "no $BLIXT_DIST/install.yaml: run make dist"
  load_image "$BLIXT_DIST/image.tar" && kubectl apply -f "$BLIXT_DIST/install.yaml" >/dev/null &&
    await_blixt
}

# Adds the controllers for splits, canaries and several clusters.
install_traffic() {
  kubectl apply -f "$BLIXT_DIST/install-traffic.yaml" >/dev/null &&
    kubectl wait --for condition=Established crd --selector blixt.dev/api >/dev/null
}

await_blixt() {
  kubectl -n blixt-system rollout status --timeout "${TIMEOUT:-120}s" deployment,daemonset >/dev/null &&
    return
  describe_blixt >&2
  return 1
}

# What to read first when something fails.
describe_blixt() {
  kubectl -n blixt-system get pods -o wide
  kubectl -n blixt-system get events --field-selector type=Warning
  kubectl -n blixt-system logs -l app=blixt --prefix --tail 40 --ignore-errors
}
