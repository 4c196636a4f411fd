#!/bin/bash
# Usage: run.sh [SUITE FLAGS...], such as --run-test TCPRouteWeightedRouting
# Runs the upstream conformance suite against dist/install.yaml, from the client host of a new lab.
set -euo pipefail
cd "$(dirname "$0")"
STATE=$(mktemp -u -t blixt-conformance.XXXXXX)
# shellcheck source=lab/cluster/lib.sh
. ../cluster/lib.sh
export CGO_ENABLED=0

# Everything is compiled first, so that the lab does not compete with the compiler.
go test ./summary
go test -vet=off -c -o /dev/null .

trap '../cluster/down.sh "$STATE"' EXIT
trap 'exit 130' INT TERM
OWNER=$$ ../cluster/up.sh "$STATE" >/dev/null
install_blixt
load_echo v1.5.1
load_echo v1.6.0-dev.2
load_program "$BLIXT_CACHE/bin/coredns" localhost/coredns:lab
kubectl apply -f - >/dev/null <<END
apiVersion: blixt.dev/v1alpha1
kind: AddressPool
metadata: {name: conformance}
spec: {addresses: [10.99.0.200-10.99.0.240]}
END

{
  go test -json -vet=off -count 1 -timeout 20m -exec "$STATE/run on client" . -args "$@" ||
    describe_blixt >&2
} | go run ./summary
