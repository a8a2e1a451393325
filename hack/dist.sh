#!/usr/bin/env bash
# Builds the release archives in dist/: dist.sh VERSION PLATFORM...
# The Makefile has built dist/PLATFORM/ and rendered dist/manifests/ already.
set -euo pipefail
version=$1
shift
cd "$(dirname "$0")/../dist"
rm -rf lastcall_* lastcall-*.tgz checksums.txt

for platform; do
  name=lastcall_${version}_${platform/-/_}
  mkdir "$name"
  cp -R "$platform"/* manifests/* ../README.md ../docs ../deploy/{examples,policy-image.yaml} "$name"
  for initd in linux-*/initd; do cp "$initd" "$name/initd-${initd%/initd}"; done # wrap-image looks for these
  if [[ $platform == linux-* ]]; then
    ln -f "$name/initd-$platform" "$name/initd"
    ./mkimage "localhost/lastcall:$version" "$name/image.tar" "$platform"
    rm "$name/lastcall-exit" # it is of use only in its image
  fi
  tar -czf "$name.tar.gz" "$name"
  rm -r "$name"
done

chart_version=${version#v}
[[ $chart_version =~ ^[0-9]+\.[0-9]+\.[0-9]+ ]] || chart_version=0.0.0-$version
helm package ../deploy/chart --version "$chart_version" --app-version "$version" >/dev/null
if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi
"${sum[@]}" lastcall_*.tar.gz lastcall-*.tgz | tee checksums.txt
