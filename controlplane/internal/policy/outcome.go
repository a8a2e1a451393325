package policy

import (
	"math"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"github.com/lastcall/lastcall/internal/restart"
)

// Outcome is what follows once a hung pod has ended. It is zero while some of the work goes on.
type Outcome struct {
	Work Work `json:"work"`
	// Job is empty if the pod has none, or if that cannot be read.
	Job Sequel `json:"job,omitempty"`
}

// Work is how the workload has ended.
type Work string

// A pod's phase follows from these.
const (
	WorkSucceeded Work = "succeeded"
	WorkFailed    Work = "failed"
)

// Sequel is what a Job does next.
type Sequel string

// These assume that the Job's pods which are still at work succeed.
const (
	JobCompletes      Sequel = "completes"
	JobFails          Sequel = "fails"
	JobRetries        Sequel = "retries"
	JobStartsMorePods Sequel = "starts more pods"
)

func (o Outcome) String() string {
	if o.Job == "" {
		return "the work has " + string(o.Work)
	}
	return "the work has " + string(o.Work) + ", and its Job " + string(o.Job) + " once the pod ends"
}

// Outcome takes each suspect for a sidecar. The Job is nil if it is not known.
func (p *Pod) Outcome(job *Job) (outcome Outcome) {
	switch unfinished := Filter(p.Workload(), func(c Container) bool { return !c.Ended() }); {
	case p.WorkHasFailed():
		outcome.Work = WorkFailed
	case len(unfinished) == len(p.Suspects()):
		outcome.Work = WorkSucceeded
	default:
		return Outcome{}
	}
	if job != nil && !job.Gone {
		others := slices.DeleteFunc(slices.Clone(job.Pods), func(other *Pod) bool { return other.UID == p.UID })
		outcome.Job = job.after(append(others, p))
	}
	return outcome
}

// RetryWarning is empty unless the pod's work has failed, and its owner may run that again. The Job is nil if it is not known.
func (p *Pod) RetryWarning(job *Job) string {
	owner := p.shared.Value().owner
	if !p.WorkHasFailed() || owner == "" || job != nil && (job.Gone || job.after([]*Pod{p}) != JobRetries) {
		return ""
	}
	return owner + " may run it again once the pod ends"
}

// after mirrors the Job controller, for the time when those pods have ended.
func (j *Job) after(pods []*Pod) Sequel {
	failures, anySucceeded, retries, losesIndex := j.Failed, j.Succeeded > 0, false, false
	for _, pod := range pods {
		if !pod.WorkHasFailed() {
			anySucceeded = true
			continue
		}
		switch j.actionOn(pod) {
		case batchv1.PodFailurePolicyActionFailJob:
			return JobFails
		case batchv1.PodFailurePolicyActionFailIndex:
			losesIndex = true
		case batchv1.PodFailurePolicyActionIgnore:
			retries = true
		default:
			failures, retries = failures+1, true
		}
	}
	switch {
	case failures > j.BackoffLimit:
		return JobFails
	case j.Completions == nil && anySucceeded: // in a work queue, one success shows that the queue is empty
		return JobCompletes
	case retries:
		return JobRetries
	case j.Completions != nil && j.Succeeded+j.Active < *j.Completions && !j.HasFailedIndex:
		return JobStartsMorePods
	case losesIndex || j.HasFailedIndex:
		return JobFails
	}
	return JobCompletes
}

// actionOn takes the first rule of the podFailurePolicy that matches a failed pod.
func (j *Job) actionOn(failed *Pod) batchv1.PodFailurePolicyAction {
	for _, rule := range j.FailureRules {
		matches := func(c Container) bool {
			codes := rule.OnExitCodes
			return c.ExitCode != 0 && looksAt(rule, c.Name) &&
				slices.Contains(codes.Values, c.ExitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
		}
		if !slices.ContainsFunc(failed.Containers, matches) {
			continue
		}
		if rule.Action == batchv1.PodFailurePolicyActionCount {
			break
		}
		return rule.Action
	}
	if j.BackoffLimitPerIndex != nil && failed.shared.Value().indexFailures >= int(*j.BackoffLimitPerIndex) {
		return batchv1.PodFailurePolicyActionFailIndex
	}
	return batchv1.PodFailurePolicyActionCount
}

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
