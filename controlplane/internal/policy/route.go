package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
)

// Replacer is an installation's settings for the replace route, which gives a sidecar the exit image.
type Replacer struct {
	// Image is empty if the route is off.
	Image string
	// PullSecrets are those that a pod needs in order to pull it.
	PullSecrets        []string
	ExcludedNamespaces []string
	// ByHand is set for `rescue`, which may signal what it cannot replace.
	ByHand bool
}

// Way is the kind of a Route.
type Way uint8

const (
	// NoWay leaves the pod as it is.
	NoWay Way = iota
	// ByInitd is for a sidecar that we gave an initd. Its command would not run in the exit image.
	ByInitd
	// ByReplacing is for any other, once no initd has answered in it.
	ByReplacing
	// ByReplacingLater is for one that must let other pods of its Job go first.
	ByReplacingLater
)

// Route is how a sidecar ends when it is due to. Under NoWay it says why there is none, and any way to mend that.
type Route struct {
	Way      Way
	Why, Fix string
}

func (r Route) String() string { return strings.TrimSuffix(r.Why+"; "+r.Fix, "; ") }

// Job is what the route needs of a pod's Job.
type Job struct {
	BackoffLimit int32
	// Pods are its unfinished ones, with their defaults applied.
	Pods []*Pod
}

// Excludes reports whether neither the webhook nor the route acts in a namespace.
func (r Replacer) Excludes(namespace string) bool {
	return slices.Contains(r.ExcludedNamespaces, namespace)
}

// Covers reports whether the route is on for the pod.
func (r Replacer) Covers(pod *Pod) bool {
	return r.Image != "" && !r.Excludes(pod.Namespace) && pod.Manager == nil
}

// route never replaces unless the pod can only gain by it.
func (r Replacer) route(pod *Pod, sidecar Container, around Evidence, now time.Time) Route {
	if sidecar.Sidecar.Initd == InjectedInitd {
		return Route{Way: ByInitd}
	}
	if refusal, refused := r.obstacle(pod); refused {
		return refusal
	}
	if around.PullFailed {
		return Route{
			Why: "an earlier pod of this namespace could not pull " + r.Image,
			Fix: "let the namespace pull it, and restart the controlplane",
		}
	}
	if around.Job == nil {
		return Route{Way: ByReplacing}
	}
	return r.withinBackoffLimit(pod, around.Job, now)
}

// obstacle looks at every sidecar that is left, so that a pod which cannot be ended stays as it was.
func (r Replacer) obstacle(pod *Pod) (refusal Route, refused bool) {
	lacks := slices.IndexFunc(r.PullSecrets, func(secret string) bool { return !pod.hasPullSecret(secret) })
	switch {
	case !r.Covers(pod):
		return Route{Why: "the replace route does not cover this pod"}, true
	case pod.MayRunOnWindows:
		return Route{
			Why: "the exit image runs only on Linux, and the pod may be on Windows", Fix: "for new pods, set spec.os.name",
		}, true
	case pod.CanRestartAll:
		return Route{
			Why: "a restart rule could run the whole pod again", Fix: "for new pods, make the sidecar native",
		}, true
	case lacks >= 0:
		return Route{
			Why: fmt.Sprintf("the pod lacks the pull Secret %s, which the exit image needs", r.PullSecrets[lacks]),
			Fix: "for new pods, add it to their ServiceAccount",
		}, true
	}
	for _, c := range pod.toReplace() {
		if why := misfits[c.Sidecar.ExitFit]; why != "" && c.Sidecar.Initd == UnknownInitd {
			return Route{
				Why: fmt.Sprintf(why, c.Name),
				Fix: "for new pods, start it with /bin/sh, or let the webhook give it initd",
			}, true
		}
	}
	return Route{}, false
}

var misfits = map[exitimage.Fit]string{
	exitimage.LacksCommand: "the exit image lacks the command of %s",
	exitimage.HasOwnPath:   "%s sets PATH, on which its command may not be found in the exit image",
	exitimage.PathsCollide: "a mount or the working directory of %s collides with a file of the exit image",
}

// toReplace returns the sidecars that may yet cost a restart.
func (p *Pod) toReplace() []Container {
	return Filter(p.Sidecars(), func(c Container) bool {
		return c.Sidecar.Initd != InjectedInitd && c.Replacement != ExitImageRan && !c.Ended()
	})
}

// withinBackoffLimit mirrors the Job controller. Under OnFailure it fails a Job once the restarts of all
// its unfinished pods reach the limit, and each replacement is one restart.
func (r Replacer) withinBackoffLimit(pod *Pod, job *Job, now time.Time) Route {
	// The restarts of a pod that is being ended leave the sum with it.
	room, passing := max(0, job.BackoffLimit-1)-pod.Restarts, int32(0)
	others := slices.DeleteFunc(slices.Clone(job.Pods), func(other *Pod) bool { return other.UID == pod.UID })
	for _, other := range others {
		if other.IsBeingReplaced() {
			passing += other.Restarts
		} else {
			room -= other.Restarts
		}
	}
	needed := int32(len(pod.toReplace()))
	if needed > room {
		return Route{
			Why: fmt.Sprintf("a replacement counts as a restart, and job/%s would reach its backoffLimit of %d",
				pod.RestartingJob(), job.BackoffLimit),
			Fix: fmt.Sprintf("raise that to %d, and the pod ends; for new Jobs, use restartPolicy: Never",
				max(1, job.BackoffLimit)+needed-room),
		}
	}

	for _, other := range others {
		theirs := other.toReplace()
		if int32(len(theirs)) > room || !r.goesFirst(other, pod, now) {
			theirs = Filter(theirs, func(c Container) bool { return c.Replacement != NotReplaced })
		}
		passing += int32(len(theirs))
	}
	if needed+passing > room {
		return Route{Way: ByReplacingLater}
	}
	return Route{Way: ByReplacing}
}

// goesFirst is an order on which all the replicas agree.
func (r Replacer) goesFirst(pod, than *Pod, now time.Time) bool {
	if pod.IsBeingReplaced() != than.IsBeingReplaced() {
		return pod.IsBeingReplaced()
	}
	_, refused := r.obstacle(pod)
	due := pod.IsBeingReplaced() || len(Decide(pod, now).ToEnd()) > 0
	return due && !refused && cmp.Or(pod.Due().Compare(than.Due()), cmp.Compare(pod.Name, than.Name)) < 0
}

// IsBeingReplaced reports whether any sidecar has the exit image.
func (p *Pod) IsBeingReplaced() bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Replacement != NotReplaced })
}

// SkipsInitd reports whether to replace a sidecar without first asking for an initd in it.
func (p *Pod) SkipsInitd(sidecar Container) bool {
	return sidecar.State != Running || p.Annotations.Method == MethodReplace && sidecar.Sidecar.Initd == UnknownInitd
}
