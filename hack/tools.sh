#!/usr/bin/env bash
# Fetches the pinned tools that are missing, and says what it fetches first.
#
#   tools.sh helm|buf|golangci-lint|grpcurl|promtool...   into .tools/bin
#   tools.sh servers   Debian's nginx, Redis and PostgreSQL, unpacked into .tools/servers and not installed
#   tools.sh node   Kubernetes $K8S and etcd into .tools/kubernetes-$K8S; Debian packages with apt-get
#
# With micromamba, mamba or conda, programs come from conda-forge. With none of them, Go tools are
# built with `go install`, and Kubernetes comes from its own release site, or from $K8S_RELEASES.
set -euo pipefail
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
conda=$(command -v micromamba mamba conda | head -n 1 || true)
mkdir -p "$tools/bin"

say() { echo "tools: $*" >&2; }
from_conda() { rm -rf "$1"; "$conda" create --quiet --yes --override-channels --channel conda-forge --prefix "$@" >&2; }

apt_updated=
apt_update() {
  command -v apt-get >/dev/null || { say "there is no apt-get here; install these yourself: $*"; exit 1; }
  [[ -n $apt_updated || $EUID != 0 ]] || apt-get update -qq >&2
  apt_updated=1
}

# Takes one program out of a Debian package, so that the package's service is never started.
from_deb() {
  local package=$1 program=$2 into=$3 work
  apt_update "$package"
  work=$(mktemp -d)
  (cd "$work" && apt-get download -qq "$package" 2>/dev/null && dpkg-deb -x ./*.deb .)
  mv "$work/usr/bin/$program" "$into/"
  rm -rf "$work"
}

go_tool() {
  local name=$1 version=$2 package=$3 module=$4 prefix=$tools/$1-$2
  if [[ ! -x $prefix/bin/$name ]]; then
    say "fetching $name $version"
    { [[ -n $conda ]] && from_conda "$prefix" "$package=$version"; } || GOBIN=$prefix/bin go install "$module@v$version"
  fi
  ln -sf "../${prefix##*/}/bin/$name" "$tools/bin/" # relative, since clones may share the folder
}

# Takes pairs of PROGRAM:PACKAGE.
system_packages() {
  local missing=() need
  for need; do
    command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  apt_update "${missing[@]}"
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
}

kubernetes() {
  local prefix=$tools/kubernetes-$K8S program url
  [[ ! -e $prefix/complete ]] || return 0
  say "fetching Kubernetes $K8S and etcd"
  if [[ -z $conda ]] || ! from_conda "$prefix" kubernetes-{server,node,client}="$K8S" etcd; then
    mkdir -p "$prefix/bin"
    for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl; do
      url=${K8S_RELEASES:-https://dl.k8s.io/release}/v$K8S/bin/linux/$(go env GOHOSTARCH)/$program
      curl --fail --silent --show-error --location --connect-timeout 20 --output "$prefix/bin/$program" "$url"
      echo "$(curl --fail --silent --show-error --location "$url.sha256")  $prefix/bin/$program" | sha256sum --check --quiet
      chmod +x "$prefix/bin/$program"
    done
    from_deb etcd-server etcd "$prefix/bin"
  fi
  touch "$prefix/complete"
}

servers() {
  local into=$tools/servers work postgres deb
  [[ ! -e $into/complete ]] || return 0
  say "fetching nginx, Redis and PostgreSQL"
  apt_update nginx redis postgresql
  postgres=$(apt-cache depends postgresql | grep -o 'postgresql-[0-9][0-9]*' | sed -n 1p)
  work=$(mktemp -d)
  # This also fetches the libraries that the machine lacks.
  apt-get install -qq --yes --download-only --reinstall --no-install-recommends -o Debug::NoLocking=1 -o "Dir::Cache::archives=$work" \
    nginx redis-server redis-tools "$postgres" "${postgres/-/-client-}" >/dev/null 2>&1 || { say "apt-get cannot download them"; exit 1; }
  rm -rf "$into"
  for deb in "$work"/*.deb; do dpkg-deb -x "$deb" "$into"; done
  rm -rf "$work"
  touch "$into/complete"
}

fetch_promtool() {
  ! PATH=$tools/bin:$PATH command -v promtool >/dev/null || return 0
  say "fetching promtool"
  from_deb prometheus promtool "$tools/bin"
}

for tool; do
  case $tool in
  helm) go_tool helm 4.2.0 kubernetes-helm helm.sh/helm/v4/cmd/helm ;;
  buf) go_tool buf 1.66.0 buf github.com/bufbuild/buf/cmd/buf ;;
  golangci-lint) go_tool golangci-lint 2.12.2 golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint ;;
  grpcurl) go_tool grpcurl 1.9.3 grpcurl github.com/fullstorydev/grpcurl/cmd/grpcurl ;;
  govulncheck) go_tool govulncheck 1.1.4 govulncheck golang.org/x/vuln/cmd/govulncheck ;;
  promtool) fetch_promtool ;;
  servers) servers ;;
  --) ;; # another script has sourced this one for its functions
  node)
    system_packages containerd:containerd runc:runc iptables:iptables conntrack:conntrack ip:iproute2 catatonit:catatonit \
      openssl:openssl pgrep:procps nsenter:util-linux haproxy:haproxy curl:curl /usr/lib/cni/bridge:containernetworking-plugins
    kubernetes
    ;;
  *) say "unknown tool $tool"; exit 2 ;;
  esac
done
