#!/usr/bin/env bash
# Packages the chart into dist/, for the image IMAGE:VERSION, and prints its path: chart.sh IMAGE VERSION
set -euo pipefail
cd "$(dirname "$0")/.."
image=$1 version=$2 number=${2#v}
[[ $number =~ ^[0-9]+\.[0-9]+\.[0-9]+ ]] || number=0.0.0-$version
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cp -R deploy/chart "$work"
sed "s|localhost/lastcall|$image|" deploy/chart/values.yaml >"$work/chart/values.yaml"
# Helm puts the files' times into the package, and the package's time into a registry.
backdate() { TZ=UTC find "$1" -exec touch -t 200001010000 {} +; }
backdate "$work"
helm package "$work/chart" --version "$number" --app-version "$version" --destination dist >/dev/null
backdate "dist/lastcall-$number.tgz"
echo "dist/lastcall-$number.tgz"
