#!/bin/bash
# Builds the released commit in the cache, once, and prints the directory with what its `make dist` wrote
# and its agent. It is a build of its own, so it takes as long as a first build of this checkout.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/../scripts/env.sh"

RELEASE=09fd6f0
built=$BLIXT_CACHE/release-$RELEASE
if [[ ! -d $built ]]; then
  source=$(mktemp -d -p "$BLIXT_CACHE")
  trap 'rm -r "$source"' EXIT
  git -C "$BLIXT_ROOT" archive "$RELEASE" | tar -xC "$source"
  env -u CARGO_TARGET_DIR -u MAKEFLAGS make -C "$source" dist PROFILE=dev \
    IMAGE=localhost/blixt:$RELEASE BLIXT_DIST="$source/dist" >&2
  cp "$source/target/debug/blixt-dataplane" "$source/dist"
  mv "$source/dist" "$built"
fi
echo "$built"
