#!/usr/bin/env bash
# Builds each release from this repository's history into .tools/released/COMMIT, for the upgrade test: released.sh COMMIT...
set -euo pipefail
cd "$(dirname "$0")/.."
platform=dist/linux-$(go env GOHOSTARCH)

build() (
  commit=$1 tree=.tools/released/$1
  [[ ! -e $tree/built ]] || exit 0
  git cat-file -e "$commit^{commit}" || { echo "the upgrade test needs the commit $commit: run git fetch --unshallow" >&2; exit 1; }
  echo "building the release $commit" >&2
  rm -rf "$tree"
  mkdir -p "$tree/bin"
  git archive "$commit" | tar -x -C "$tree"
  cd "$tree"
  make --silent VERSION="$commit" dist/mkimage "$platform"/{initd,controlplane,kubectl-lastcall}
  [[ ! -d exit ]] || make --silent "$platform/lastcall-exit" # the first releases had no exit image
  dist/mkimage "localhost/lastcall:release-$commit" lastcall.tar "$platform"
  cp "$platform"/{initd,kubectl-lastcall} bin/
  touch built
)

for commit; do build "$commit"; done
