package inject

import (
	"cmp"
	"math"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/internal/names"
)

// assignPorts gives each sidecar the lowest port that nothing in the pod is known to use.
func (p *plan) assignPorts() {
	if p.pod.Spec.HostNetwork {
		return // other pods share these ports, so initd has to find one at run time
	}
	taken := p.portsInUse()
	for _, c := range p.containers {
		taken[c.port] = true
	}
	// A sidecar that we do not wrap may hold an initd, which takes the first free port.
	for _, c := range p.containers {
		if c.Sidecar != nil && !c.wrapped && c.port == 0 {
			taken.claim(c.Sidecar.FirstPort)
		}
	}
	// The proxy gets the first port, so that the documented manual stop reaches it.
	first := cmp.Or(p.summary.Annotations.Port, names.FirstPort)
	for _, proxies := range []bool{true, false} {
		for _, c := range p.wrappedSidecars() {
			if c.port == 0 && c.isProxy() == proxies {
				c.port = taken.claim(first)
			}
		}
	}
}

type portSet map[int]bool

// claim returns 0 if every port from first on is taken, which leaves the choice to initd.
func (taken portSet) claim(first int) int {
	for port := first; port <= math.MaxUint16; port++ {
		if !taken[port] {
			taken[port] = true
			return port
		}
	}
	return 0
}

// portsInUse counts the ports of the workload's probes, since a container need not declare a port to
// use it. A sidecar's probe may be meant for initd's health service.
func (p *plan) portsInUse() portSet {
	taken := portSet{}
	for c := range podspec.AllContainers(p.pod) {
		for _, port := range c.Ports {
			taken[int(port.ContainerPort)] = true
		}
	}
	for _, c := range p.containersWhere(func(c *container) bool { return c.Sidecar == nil }) {
		for _, probe := range []*corev1.Probe{c.spec.StartupProbe, c.spec.ReadinessProbe, c.spec.LivenessProbe} {
			taken[probedPort(c.spec, probe)] = true
		}
	}
	return taken
}

func probedPort(c *corev1.Container, probe *corev1.Probe) int {
	switch {
	case probe == nil:
		return 0
	case probe.HTTPGet != nil:
		return int(portNumber(c, probe.HTTPGet.Port))
	case probe.TCPSocket != nil:
		return int(portNumber(c, probe.TCPSocket.Port))
	case probe.GRPC != nil:
		return int(probe.GRPC.Port)
	}
	return 0
}
