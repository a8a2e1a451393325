package policy

import (
	"cmp"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// defaultBackoffLimit is for a CronJob's template, in which the API server fills in none.
const defaultBackoffLimit = 6

// Job is what the plan needs of a pod's Job.
type Job struct {
	// Gone is set if the pod has outlived it. It then has no rules and no retries.
	Gone                                    bool
	BackoffLimit, Succeeded, Failed, Active int32
	Completions, BackoffLimitPerIndex       *int32
	HasFailedIndex                          bool
	FailureRules                            []batchv1.PodFailurePolicyRule
	// Pods are its unfinished ones, with their defaults applied. The plan needs them only under OnFailure.
	Pods []*Pod
}

// SummarizeJob leaves Pods for the caller to fill in.
func SummarizeJob(job *batchv1.Job) Job {
	return Job{
		BackoffLimit: ptr.Deref(job.Spec.BackoffLimit, defaultBackoffLimit), BackoffLimitPerIndex: job.Spec.BackoffLimitPerIndex,
		Completions: job.Spec.Completions, Succeeded: job.Status.Succeeded, Failed: job.Status.Failed, Active: job.Status.Active,
		HasFailedIndex: ptr.Deref(job.Status.FailedIndexes, "") != "",
		FailureRules:   ptr.Deref(job.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules,
	}
}

// SeesExitCodeOf reports whether a rule of the podFailurePolicy looks at a container's exit code.
func (j *Job) SeesExitCodeOf(container string) bool {
	return slices.ContainsFunc(j.FailureRules, func(rule batchv1.PodFailurePolicyRule) bool { return looksAt(rule, container) })
}

func looksAt(rule batchv1.PodFailurePolicyRule, container string) bool {
	return rule.OnExitCodes != nil && ptr.Deref(rule.OnExitCodes.ContainerName, container) == container
}

// job returns nil if the pod has none. If it has one that we have not read, the pod is left until we have.
func (x *planning) job() *Job {
	name := x.pod.Job()
	if name != "" && x.Job == nil {
		x.plan.NeedsJob = true
		x.leave(Cause{Reason: reason.NoInitd, Passing: !x.ByHand, Why: "job/" + name + " cannot be read, and decides how the pod may end"})
	}
	if name == "" {
		return nil
	}
	return x.Job
}

func (x *planning) failurePolicySees(sidecar Container) bool {
	job := x.job()
	return job != nil && job.SeesExitCodeOf(sidecar.Name)
}

// Under OnFailure a Job fails once the restarts of all its unfinished pods reach its backoffLimit, and each replacement is one
// restart. A pod takes its restarts out of that sum when it ends, so one that has begun goes on whatever else happens.

// restartingJob returns nil if a replacement cannot cost the pod's Job anything more.
func (x *planning) restartingJob() *Job {
	if x.pod.RestartingJob() == "" || x.pod.IsBeingReplaced() || x.Job != nil && x.Job.Gone {
		return nil
	}
	return x.job()
}

// countRestarts returns a Cause if the replacements would reach the backoffLimit. checkTurn makes sure that no other pod adds to the sum.
func (x *planning) countRestarts() Cause {
	job := x.restartingJob()
	if job == nil {
		return Cause{}
	}
	restarts := x.pod.Restarts
	for _, other := range job.Pods {
		if other.UID != x.pod.UID && !other.IsBeingReplaced() {
			restarts += other.Restarts
		}
	}
	for _, sidecar := range x.pod.SidecarsLeft() {
		if !x.hasInitd(sidecar) && x.whyNoSignal(sidecar).Why != "" {
			restarts++
		}
	}
	if restarts < job.BackoffLimit {
		return Cause{}
	}
	return Cause{
		Reason: reason.CannotReplace,
		Why:    fmt.Sprintf("that counts as a restart, and job/%s would reach its backoffLimit of %d", x.pod.Job(), job.BackoffLimit),
		Fix:    Fix{Text: fmt.Sprintf("raise that to %d", restarts+1), BackoffLimit: restarts + 1},
	}
}

// checkTurn lets one pod of a Job be replaced at a time, and none while another may need a retry.
func (x *planning) checkTurn() {
	toReplace := x.plan.By(ByReplacing)
	if len(toReplace) == 0 || x.restartingJob() == nil {
		return
	}
	job := x.Job
	cause := Cause{Reason: reason.CannotReplace, Container: toReplace[0].Name}
	wait := func(why string) {
		cause.Why = fmt.Sprintf("to replace the image of %s counts as a restart against job/%s, %s", cause.Container, x.pod.Job(), why)
		x.leave(cause)
	}
	working := slices.DeleteFunc(slices.Clone(job.Pods), func(other *Pod) bool {
		// A pod for which there is no room may be waiting for this one's.
		return other.UID == x.pod.UID || other.WorkIsDone() || other.Deleting || other.shared.Value().unschedulable
	})
	first := FirstInLine(append(slices.Clone(job.Pods), x.pod))
	switch {
	case len(working) > 0:
		cause.Fix = Fix{Text: "wait until their work is done", Wait: true}
		wait("which has other pods at work that may need that retry")
	case first != nil && first.UID != x.pod.UID:
		cause.Passing, x.plan.After = true, first.Name
		wait("whose pods therefore take turns, and " + first.Name + " is first")
	case int(job.Active) > len(job.Pods):
		cause.Passing = true
		wait("which may be about to start another pod")
	}
}

// FirstInLine returns the pod of a Job whose turn it is, or nil.
func FirstInLine(pods []*Pod) (first *Pod) {
	for _, p := range pods {
		if p.WorkIsDone() && !p.Deleting && (first == nil || CompareTurns(p, first) < 0) {
			first = p
		}
	}
	return first
}

// CompareTurns lets a pod that has begun go on. The others go by name, which no replica can see differently.
func CompareTurns(a, b *Pod) int {
	switch {
	case a.IsBeingReplaced() == b.IsBeingReplaced():
		return cmp.Compare(a.Name, b.Name)
	case a.IsBeingReplaced():
		return -1
	}
	return 1
}
