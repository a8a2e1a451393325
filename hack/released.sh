#!/usr/bin/env bash
# Builds the last release from this repository's history into .tools/released, for the upgrade test.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=2e51ea5
tree=.tools/released
platform=dist/linux-$(go env GOHOSTARCH)

[[ ! -e $tree/built-$commit ]] || exit 0
git cat-file -e "$commit^{commit}" || { echo "the upgrade test needs the commit $commit: run git fetch --unshallow" >&2; exit 1; }
echo "building the release $commit" >&2
rm -rf $tree
mkdir -p $tree/bin
git archive $commit | tar -x -C $tree
cd $tree
make --silent VERSION=$commit dist/mkimage "$platform"/{initd,controlplane,kubectl-lastcall}
dist/mkimage localhost/lastcall:released lastcall.tar "$platform"
cp "$platform"/{initd,kubectl-lastcall} bin/
touch built-$commit
