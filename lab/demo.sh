#!/bin/bash
# Installs Blixt in a new lab and sends traffic through the example. KEEP=1 leaves the lab up.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
STATE=$(mktemp -u -t blixt-demo.XXXXXX)
# shellcheck source=lab/cluster/lib.sh
. "$here/cluster/lib.sh"
cd "$BLIXT_ROOT"

say() { printf '\n==> %s\n' "$*"; }

# ask tcp|udp: opens one flow from the client host, and prints the pod that answers.
ask() {
  # The TCP server greets first; the UDP server sends one datagram, with no newline.
  local -A reader=([tcp]='head -2' [udp]='dd count=1 status=none')
  on client timeout 2 bash -ec "exec 3<>/dev/$1/$address/9000; echo TEST >&3; ${reader[$1]} <&3" |
    sed -n 's/.*"pod":"\([^"]*\)".*/\1/p'
}

# show tcp|udp: asks until pods on both nodes have answered.
show() {
  local pod deadline=$((SECONDS + 30))
  local -A seen=()
  while ((${#seen[@]} < 2)); do
    ((SECONDS < deadline)) || die "$1 answers came from ${#seen[@]} pods of 2"
    pod=$(ask "$1" 2>/dev/null) || true
    [[ $pod && ! ${seen[$pod]:-} ]] || continue
    seen[$pod]=1
    echo "${1^^} $address:9000 answered by $pod on $(kubectl get pod "$pod" -o 'jsonpath={.spec.nodeName}')"
  done
}

trap '"$here/cluster/down.sh" "$STATE"' EXIT
trap 'exit 130' INT TERM

say "Starting a two-node cluster, with no link to this machine's network"
if [[ ${KEEP:-0} == 0 ]]; then export OWNER=$$; fi
"$here/cluster/up.sh" "$STATE" >/dev/null
kubectl get nodes

say "kubectl apply -f dist/install.yaml"
install_blixt
kubectl -n blixt-system get pods

say "kubectl apply -f deploy/examples/echo.yaml"
load_echo
kubectl apply -f deploy/examples/echo.yaml
kubectl wait --timeout "${TIMEOUT:-120}s" --for condition=Available deployment/echo >/dev/null
kubectl wait --timeout "${TIMEOUT:-120}s" --for condition=Programmed gateway/echo >/dev/null
echo
kubectl get gateway echo
address=$(kubectl get gateway echo -o 'jsonpath={.status.addresses[0].value}')

say "Connecting from a host outside the cluster"
show tcp
show udp

if [[ ${OWNER:-} ]]; then
  say "Removing the lab. To keep it next time: make demo KEEP=1"
  exit
fi
trap - EXIT
say "The lab is still up. In bash:"
cat <<END
. $STATE/env.sh
kubectl get gateway,tcproute,udproute
on client bash -c 'exec 3<>/dev/tcp/$address/9000; echo TEST >&3; head -2 <&3'
lab/cluster/down.sh $STATE
END
