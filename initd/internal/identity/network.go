package identity

import (
	"io"
	"os"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/token"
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

// rewriteTimeout is when an empty /etc/hosts counts as the pod's own.
const rewriteTimeout = time.Second

// FindNetwork goes by /etc/hosts.
func FindNetwork() Network {
	hosts := startOfHosts("/etc/hosts")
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

// startOfHosts waits while the file is empty. The kubelet empties it and writes it again for each container that it starts.
func startOfHosts(path string) string {
	for deadline := time.Now().Add(rewriteTimeout); ; time.Sleep(10 * time.Millisecond) {
		start, err := readStart(path, int64(len(hostHeader)))
		if err != nil || len(start) > 0 || time.Now().After(deadline) {
			return string(start)
		}
	}
}

func readStart(path string, length int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, length))
}
