// Package identity works out which container initd is in from what the kubelet mounts, so that a
// swapped image needs no change to the pod.
package identity

import (
	"bufio"
	"io"
	"os"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/token"
)

// Complete fills in the fields that known lacks, where it can.
func Complete(known token.Target) token.Target {
	if known.PodUID != "" && known.Container != "" {
		return known
	}
	file, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return known
	}
	defer file.Close()
	found := fromMountinfo(file)
	if known.PodUID == "" {
		known.PodUID = found.PodUID
	}
	if known.Container == "" {
		known.Container = found.Container
	}
	return known
}

// fromMountinfo finds the termination log, whose source is .../<pod UID>/containers/<name>/<id>.
// The usual mount point wins, but terminationMessagePath can move it.
func fromMountinfo(mountinfo io.Reader) token.Target {
	var moved token.Target
	lines := bufio.NewScanner(mountinfo)
	lines.Buffer(nil, 1<<20) // an overlay's line names every layer
	for lines.Scan() {
		fields := strings.SplitN(lines.Text(), " ", 6)
		if len(fields) < 6 {
			continue
		}
		source, mountPoint := strings.Split(fields[3], "/"), fields[4]
		n := len(source)
		if n < 5 || source[n-3] != "containers" || source[n-4] == "" || source[n-2] == "" {
			continue
		}
		target := token.Target{PodUID: source[n-4], Container: source[n-2]}
		if mountPoint == "/dev/termination-log" {
			return target
		}
		if source[n-5] == "pods" {
			moved = target
		}
	}
	return moved
}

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
