package controller

import (
	"cmp"
	"strings"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// What the readiness probe and the metrics ask of the controller.

// PodsListed reports whether the cache of pods is full.
func (c *Controller) PodsListed() bool {
	return c.scopes.all(func(one scope) bool { return one.pods.HasSynced() })
}

// NamespacesListed is all that the webhook needs.
func (c *Controller) NamespacesListed() bool {
	return c.scopes.all(func(one scope) bool { return one.namespaces.HasSynced() })
}

// Unwatched counts the namespaces that we were told to watch, and may not.
func (c *Controller) Unwatched() int {
	count := 0
	for _, one := range c.scopes {
		if one.forbidden() {
			count++
		}
	}
	return count
}

// QueueDepth counts the tasks that wait for a worker.
func (c *Controller) QueueDepth() int { return c.queue.Len() }

// Overdue counts the pods that should have ended by now.
func (c *Controller) Overdue(now time.Time) metrics.Overdue {
	total := metrics.Overdue{ByReason: map[reason.Reason]int{
		reason.Unreachable: 0, reason.Refused: 0, reason.NoInitd: 0, reason.CannotReplace: 0, reason.LeftRunning: 0,
		reason.WorkloadEnded: 0, reason.SidecarNotRunning: 0, reason.NoPodIP: 0, reason.SidecarsEnded: 0,
	}}
	for _, one := range c.scopes {
		if one.forbidden() {
			continue // its cache no longer changes
		}
		for _, object := range one.pods.GetStore().List() {
			if pod := object.(*entry).pod; !strings.HasPrefix(pod.Name, installation.TrialPrefix) {
				c.guard.Run(pod.Namespace, pod.Name, func() { c.addIfOverdue(&total, pod, now) })
			}
		}
	}
	return total
}

func (c *Controller) addIfOverdue(total *metrics.Overdue, pod *policy.Pod, now time.Time) {
	defaults, inScope := c.defaultsIn(pod.Namespace)
	pod = pod.WithDefaults(defaults)
	verdict := policy.Decide(pod, now)
	overdue := inScope && verdict.Overdue(pod, now)
	switch {
	case pod.IsSuspected(now):
		total.Suspected++
	case pod.HangsOutOfScope(now), overdue && c.Planner.Excludes(pod.Namespace):
		total.OutOfScope++
	case overdue:
		total.ByReason[c.whyOverdue(pod, verdict)]++
		total.MilliCPU += pod.Requests().MilliCPU
		total.Memory += pod.Requests().Memory
		total.LongestWait = max(total.LongestWait, now.Sub(pod.LastExit()))
	}
}

func (c *Controller) whyOverdue(pod *policy.Pod, verdict policy.Verdict) reason.Reason {
	name, why := cache.NewObjectName(pod.Namespace, pod.Name), verdict.Reason
	for _, sidecar := range verdict.ToEnd() {
		why = cmp.Or(c.progress.get(stopOf(name, sidecar)).problem, why)
	}
	return cmp.Or(c.progress.get(planOf(name)).problem, why)
}
