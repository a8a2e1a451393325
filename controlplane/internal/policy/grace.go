package policy

import (
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/stoporder"
)

const (
	defaultTerminationGrace = corev1.DefaultTerminationGracePeriodSeconds * time.Second
	// shortestTerminationGrace is what the kubelet gives a container however little its pod asks for.
	shortestTerminationGrace = 2 * time.Second
)

// TerminationGrace returns the time from the kubelet's SIGTERM to its SIGKILL, given a terminationGracePeriodSeconds.
func TerminationGrace(seconds *int64) time.Duration {
	if seconds == nil {
		return defaultTerminationGrace
	}
	return max(shortestTerminationGrace, time.Duration(min(*seconds, math.MaxInt32))*time.Second)
}

// GraceFor returns the time that a sidecar gets from the polite stop to SIGKILL. That is the pod's own, as for a
// native one. A mesh proxy has nothing to flush, and one that waits out its grace would hold the pod for all that time.
func (p *Pod) GraceFor(sidecar Container) time.Duration {
	if p.Annotations.GraceGiven || sidecar.Stage() == stoporder.Proxies {
		return p.Annotations.Grace
	}
	return min(max(p.TerminationGrace, p.Annotations.Grace), names.MaxGrace)
}

// longestGrace is that of the sidecar that has the most.
func (p *Pod) longestGrace() time.Duration {
	longest := p.Annotations.Grace
	for _, sidecar := range p.Sidecars() {
		longest = max(longest, p.GraceFor(sidecar))
	}
	return longest
}
