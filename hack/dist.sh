#!/usr/bin/env bash
# Builds a release into dist/release: dist.sh IMAGE VERSION DOWNLOADS PLATFORM...
# The Makefile has built dist/PLATFORM/ and rendered dist/manifests/ already. Needs GNU tar.
set -euo pipefail
image=$1 version=$2 downloads=${3:+${3%/}/}
shift 3
cd "$(dirname "$0")/.."
rm -rf dist/release dist/stage
mkdir dist/release dist/stage
cp "$(hack/chart.sh "$image" "$version")" dist/release/
cd dist
cp ../deploy/{kustomization,policy-image}.yaml manifests/

# Names, times, owners and modes are all that would differ between two builds.
pack() { tar -C stage -c --sort=name --mtime=2000-01-01Z --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX "$1" | gzip -n >"release/$1.tar.gz"; }

cat >release/lastcall.yaml <<KREW
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: lastcall
spec:
  version: $version
  shortDescription: Explain and end Jobs that hang on a sidecar
  description: Says why a Job's pod is stuck, ends it, and checks an installation of Lastcall.
  platforms:
KREW

for platform; do
  name=lastcall_${version}_${platform/-/_} plugin=kubectl-lastcall
  [[ $platform != windows-* ]] || plugin+=.exe
  mkdir "stage/$name"
  cp -R "$platform/$plugin" manifests/* ../{README,SECURITY}.md ../docs ../deploy/examples "stage/$name"
  for linux in linux-{amd64,arm64}; do cp "$linux/initd" "stage/$name/initd-$linux"; done # wrap-image looks for these
  if [[ $platform == linux-* ]]; then
    cp "$platform"/{initd,controlplane} "stage/$name" # a copy, since krew refuses an archive that holds a link
    ./mkimage "$image:$version" "stage/$name/image.tar" "$platform"
    ./sbom "$image" "$version" "$platform"/{controlplane,initd} >"release/$name.cdx.json"
    ./sbom "$image" "$version-exit" "$platform/lastcall-exit" >"release/${name/_/-exit_}.cdx.json"
  fi
  pack "$name"
  cat >>release/lastcall.yaml <<KREW
    - selector: {matchLabels: {os: ${platform%-*}, arch: ${platform#*-}}}
      uri: "$downloads$name.tar.gz"
      sha256: $(sha256sum <"release/$name.tar.gz" | cut -d' ' -f1)
      files: [{from: $name/$plugin, to: .}, {from: $name/initd-linux-*, to: .}]
      bin: $plugin
KREW
done

cp -R manifests "stage/lastcall_${version}_kustomize"
pack "lastcall_${version}_kustomize"
rm -r stage
cd release
LC_ALL=C
sha256sum lastcall* | tee checksums.txt
