package identity

import (
	"io"
	"os"
	"strings"

	"github.com/lastcall/lastcall/proto/token"
)

// Network says whose loopback this process uses.
type Network uint8

const (
	// UnknownNetwork is that of a pod which mounts an /etc/hosts of its own.
	UnknownNetwork Network = iota
	// OwnNetwork is a pod's. Outside Kubernetes it is that of whoever runs initd.
	OwnNetwork
	// HostNetwork is shared with the node and its other pods.
	HostNetwork
)

// The kubelet begins /etc/hosts with one of these.
const (
	podHeader  = "# Kubernetes-managed hosts file."
	hostHeader = "# Kubernetes-managed hosts file (host network)"
)

// FindNetwork goes by /etc/hosts.
func FindNetwork() Network {
	hosts := startOf("/etc/hosts", len(hostHeader))
	switch {
	case strings.HasPrefix(hosts, hostHeader):
		return HostNetwork
	case strings.HasPrefix(hosts, podHeader), !inKubernetes():
		return OwnNetwork
	}
	return UnknownNetwork
}

func inKubernetes() bool {
	return os.Getenv("KUBERNETES_SERVICE_HOST") != "" || Complete(token.Target{}).PodUID != ""
}

func startOf(path string, length int) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(length)))
	return string(start)
}
