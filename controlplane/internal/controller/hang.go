package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

// hasHangToExplain reports whether a pod needs an Event about a suspected sidecar or, in a dry run, about what would follow its end.
func (c *Controller) hasHangToExplain(pod *policy.Pod, verdict policy.Verdict) bool {
	ours := pod.Annotations.OptOut == policy.NoOptOut && pod.Manager == nil && !c.Planner.Excludes(pod.Namespace)
	return c.DryRun && verdict.IsDue() || ours && !pod.Final && !pod.Deleting && !pod.LongRunning && len(pod.Suspects()) > 0
}

// explainHang gives a suspected pod the annotation to add. In a dry run, it also says what would follow from a pod's end.
func (c *Controller) explainHang(ctx context.Context, t task, pod *policy.Pod) {
	// A pod may be suspected before the rest of its work has ended, and has an outcome only then.
	verdict, occasion := policy.Decide(pod, time.Now()), string(pod.UID)+string(pod.Outcome(nil).Work)
	switch {
	case !c.hasHangToExplain(pod, verdict):
		c.forget(t)
		return
	case c.progress.get(t).run == occasion:
		return
	case !verdict.IsDue() && !pod.IsSuspected(time.Now()):
		c.queue.AddAfter(t, max(firstRetry, time.Until(pod.SettlesAt())))
		return
	}
	c.progress.put(t, progress{run: occasion})

	if why, sidecars := pod.Suspicion(); why != "" {
		c.Record(events.Event{Pod: pod, Reason: reason.MaybeSidecar, Warning: true, Message: fmt.Sprintf(
			"%s. Only if it does none of the work, annotate this pod and its template with %s=%s, so that Lastcall may stop it",
			why, names.Sidecars, sidecars)})
	}
	if !c.DryRun {
		return
	}
	var job *policy.Job
	if pod.Job() != "" {
		job, _ = c.jobOf(ctx, pod) // without it, the Event tells only of the work
	}
	if outcome := pod.Outcome(job); outcome.Work != "" {
		c.Record(events.Event{Pod: pod, Reason: reason.DryRun, Message: outcome.String()})
	}
}
