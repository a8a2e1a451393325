# shellcheck shell=bash
# What runs inside the node's namespaces. node.sh sources it.

if [[ -n ${IPV6:-} ]]; then
  node_ip=fd00:244::1 api=[fd00:244::1] pod_bits=64 pods=fd00:244::/64 services=fd00:96::/112 api_service=fd00:96::1 anywhere=::/0
else
  node_ip=10.244.0.1 api=10.244.0.1 pod_bits=16 pods=10.244.0.0/16 services=10.96.0.0/16 api_service=10.96.0.1 anywhere=0.0.0.0/0
fi
name=node
minor=$(kubelet --version | cut -d. -f2)
# Restart rules, stop signals and image volumes are off by default in 1.34.
gates=$( ((minor == 34)) && echo ContainerRestartRules=true,ContainerStopSignals=true,ImageVolume=true || true)

# Starts a program, and starts it again whenever it dies, as systemd would.
daemon() {
  while true; do
    "$@" &
    echo $! >"/run/lastcall-node/${1##*/}.pid"
    wait $! || true
    sleep 1
  done >>"log/${1##*/}.log" 2>&1 &
}

isolate_mounts() {
  local dir options file v1 pid
  mount --make-rshared /
  mount -t tmpfs tmpfs /run
  mkdir /run/lastcall-node
  # An overlay keeps what the kubelet and CNI write under /var off the host.
  for dir in lib log; do
    mkdir -p "var-$dir"/{up,work}
    mount -t overlay overlay -o "lowerdir=/var/$dir,upperdir=$PWD/var-$dir/up,workdir=$PWD/var-$dir/work" "/var/$dir"
  done
  # Remounting the cgroups makes this namespace's own cgroup their root.
  v1=$(awk '$3 == "cgroup" { print $2, $4 }' /proc/mounts)
  umount -R /sys/fs/cgroup
  if [[ -n $v1 ]]; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r dir options; do mkdir "$dir" && mount -t cgroup -o "$options" cgroup "$dir"; done <<<"$v1"
  else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # Only a cgroup with no process in it can hand its controllers down.
    mkdir /sys/fs/cgroup/node
    for pid in 1 $$; do echo $pid >/sys/fs/cgroup/node/cgroup.procs; done
    within 30 delegate /sys/fs/cgroup
  fi
  # The kubelet sets these for the whole machine. It gets plain files instead, so the host keeps its own.
  for dir in vm kernel; do mount --bind -o ro /proc/sys/$dir /proc/sys/$dir; done
  for file in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$file" >"/run/${file##*/}"
    mount --bind "/run/${file##*/}" "/proc/sys/$file"
  done
  hostname node 2>/dev/null || true
}

# These settings belong to the node's own network namespace.
network() {
  sysctl -qew net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  [[ -z ${IPV6:-} ]] || sysctl -qew net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0 net.bridge.bridge-nf-call-ip6tables=1
  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add $node_ip/$pod_bits dev cni0 ${IPV6:+nodad}
  ip link set cni0 up
  # The bridge plugin does not announce a reused address, so the kubelet would probe the last pod's MAC for up to a minute.
  sysctl -qw net.ipv4.neigh.cni0.{base_reachable_time_ms=500,delay_first_probe_time=0,retrans_time_ms=100,locktime=0}
  ip route add $services dev cni0
}

control_plane() {
  local token
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=cluster -keyout tls.key -out tls.crt \
    -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:$node_ip,IP:$api_service,DNS:kubernetes.default.svc" 2>/dev/null
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  kubectl config set-cluster node --server="https://$api:6443" --certificate-authority=tls.crt --embed-certs
  kubectl config set-credentials admin --token="$token"
  kubectl config set-context node --cluster=node --user=admin
  kubectl config use-context node
  daemon etcd --data-dir etcd --unsafe-no-fsync --quota-backend-bytes $((8 << 30)) \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node_ip --feature-gates "$gates" \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv \
    --authorization-mode RBAC --allow-privileged --service-cluster-ip-range $services \
    --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
    --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types InternalIP
  within 300 kubectl get --raw /readyz
}

runtime() {
  mkdir cni pause
  cat >cni/10-bridge.conflist <<CONF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$pods", "gateway": "$node_ip"}]],
    "routes": [{"dst": "$anywhere", "gw": "$node_ip"}]}}]}
CONF
  # containerd 2 reads this format too.
  cat >containerd.toml <<CONF
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:dev"
  restrict_oom_score_adj = true # without CAP_SYS_RESOURCE no process may lower its score
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "$PWD/cni"
CONF
  daemon containerd --config containerd.toml
  within 120 ctr version

  tar -C "$(dirname "$(command -v catatonit)")" -chf pause/layer.tar catatonit
  printf '{"architecture":"%s","os":"linux","config":{"Entrypoint":["/catatonit","-P"]},
    "rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" "$(sha256sum <pause/layer.tar | cut -d' ' -f1)" >pause/config.json
  echo '[{"Config":"config.json","RepoTags":["localhost/pause:dev"],"Layers":["layer.tar"]}]' >pause/manifest.json
  tar -C pause -c manifest.json config.json layer.tar | ctr images import -
}

# It knows the cluster's names, and asks nobody about the rest.
dns() {
  cat >Corefile <<CONF
cluster.local {
  bind $node_ip
  kubernetes {
    kubeconfig $KUBECONFIG node
  }
}
CONF
  daemon "$COREDNS" -conf Corefile
}

controllers() {
  daemon kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --feature-gates "$gates" \
    --service-account-private-key-file tls.key --root-ca-file tls.crt --kube-api-qps 200 --kube-api-burst 400
  daemon kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}

worker() {
  # With no br_netfilter, a pod's reply finds its way back through a Service only if the call seemed to come from the node.
  local masquerade=
  [[ -d /proc/sys/net/bridge ]] || masquerade=--masquerade-all
  daemon kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override $name --bind-address $node_ip --cluster-cidr $pods $masquerade \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0
  cat >kubelet.yaml <<CONF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
featureGates: {KubeletInUserNamespace: true} # go on when a sysctl or rlimit cannot be set
cgroupsPerQOS: $(on_cgroup_v2 && echo true || echo false) # on v1 they would be left in a cgroup that is not ours
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
clusterDNS: ["$node_ip"]
clusterDomain: cluster.local
maxPods: 500
volumeStatsAggPeriod: 5s # so that the scenario about ephemeral storage need not wait a minute
kubeAPIQPS: 50 # the default since 1.27
kubeAPIBurst: 100
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
CONF
  daemon kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --root-dir "$PWD/kubelet" --hostname-override $name --node-ip $node_ip \
    --container-runtime-endpoint "unix://$CONTAINERD_ADDRESS" ${gates:+--feature-gates "$gates"}
  within 300 kubectl wait --for condition=Ready node/$name --timeout 10s
  within 120 kubectl get serviceaccount default
}

boot() {
  cd "$NODE_STATE" || exit
  isolate_mounts
  network
  control_plane
  [[ -n ${NO_NODE:-} ]] || { controllers; runtime; worker; }
  [[ -z ${COREDNS:-} ]] || dns
  touch ready
  wait
}
