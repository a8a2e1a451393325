package policy

import (
	"math"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"github.com/lastcall/lastcall/internal/restart"
)

// kubectl shows the status of the container whose name sorts first, and that is often the proxy. So once the work
// has failed for good, initd exits with the workload's code.

// ExitCodeFor returns the code with which a sidecar's initd should exit. The Job is nil if it cannot be read, and
// zero for a pod that has none.
func (p *Pod) ExitCodeFor(sidecar Container, job *Job) uint8 {
	failed := slices.IndexFunc(p.Containers, Container.isFailedWork)
	if failed < 0 || !p.MayShareFailure(sidecar) || !job.LetsShareFailure(sidecar.Name) {
		return 0
	}
	if code := p.Containers[failed].ExitCode; code > 0 && code <= math.MaxUint8 {
		return uint8(code)
	}
	return 0
}

// MayShareFailure reports whether no exit code of the sidecar can make the kubelet run anything again.
func (p *Pod) MayShareFailure(sidecar Container) bool {
	return !p.shared.Value().onFailure && !p.CanRestartAll && sidecar.Restart.Mode == restart.Never && len(sidecar.Restart.Rules) == 0
}

// LetsShareFailure reports whether the Job is known to do the same if a sidecar has the workload's code. A rule
// that names no container sees that code already.
func (j *Job) LetsShareFailure(sidecar string) bool {
	return j != nil && !slices.ContainsFunc(j.FailureRules, func(rule batchv1.PodFailurePolicyRule) bool {
		return rule.OnExitCodes != nil && ptr.Deref(rule.OnExitCodes.ContainerName, "") == sidecar
	})
}

// WorkHasFailed reports whether the pod will fail, whatever its sidecars do.
func (p *Pod) WorkHasFailed() bool { return slices.ContainsFunc(p.Containers, Container.isFailedWork) }

func (c Container) isFailedWork() bool { return c.IsWorkload() && c.Ended() && c.ExitCode != 0 }
