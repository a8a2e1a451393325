#!/usr/bin/env bash
# Renders the chart into plain manifests: render.sh DIR [helm flags]
set -euo pipefail
dir=$1
shift
render() { helm template lastcall "$(dirname "$0")/../deploy/chart" --namespace lastcall "$@" | grep -v -e '^# Source: ' -e '^$'; }

mkdir -p "$dir"
{
  echo "# Generated from the chart by \`make generate\`. For Kubernetes 1.25 and later."
  echo "# To uninstall and keep the signing key: kubectl delete -f install.yaml -l app.kubernetes.io/name=lastcall"
  render --kube-version 1.25.0 --set createNamespace=true "$@"
} >"$dir/install.yaml"
{
  echo "# Generated from the chart by \`make generate\`. Apply it in place of install.yaml, to run with no webhook."
  echo "# To uninstall and keep the signing key: kubectl delete -f controller-only.yaml -l app.kubernetes.io/name=lastcall"
  render --kube-version 1.25.0 --set createNamespace=true,webhook.enabled=false,replaceRoute.enabled=true "$@"
} >"$dir/controller-only.yaml"
{
  echo "# Generated from the chart by \`make generate\`. Apply it beside install.yaml or controller-only.yaml on Kubernetes 1.30 and later."
  render --kube-version 1.30.0 --show-only templates/admission-policy.yaml "$@"
} >"$dir/admission-policy.yaml"
{
  echo "# Generated from the chart by \`make generate\`. Optional: bind these roles to teams that use kubectl lastcall."
  render --kube-version 1.25.0 --set readerRole=true --show-only templates/reader-role.yaml "$@"
} >"$dir/reader-role.yaml"
