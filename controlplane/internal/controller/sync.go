package controller

import (
	"context"
	"slices"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// sync looks at the pod as it is now. It trusts nothing that was true when the task was queued.
func (c *Controller) sync(ctx context.Context, t task) {
	e := c.scopes.pod(t.pod)
	if e != nil && t.kind == notifyTask {
		c.notify(ctx, t, e.pod)
		return
	}
	defaults, inScope := c.defaultsIn(t.pod.Namespace)
	if e == nil || !inScope {
		c.forget(t)
		return
	}
	pod := e.pod.WithDefaults(defaults)
	if t.kind == hangTask {
		c.explainHang(ctx, t, pod)
		return
	}
	if t.kind == notesTask {
		c.recordNotes(t, pod, e.notes)
		return
	}

	verdict := policy.Decide(pod, time.Now())
	if verdict.Reason == reason.Lingering {
		c.queue.AddAfter(t, time.Until(verdict.Due))
	}
	left := pod.SidecarsLeft()
	i := policy.IndexOf(left, t.container)
	if i < 0 || !verdict.IsDue() || !c.Planner.MayCall(pod, left[i]) || left[i].Replacement != policy.NotReplaced {
		c.forget(t)
		return
	}

	s := &stop{Controller: c, task: t, pod: pod, verdict: verdict, sidecar: left[i], state: c.progressOf(t, pod, left[i])}
	switch {
	case slices.Contains(policy.Names(verdict.Stop()), t.container) && !s.state.done:
		s.attempt(ctx)
	case s.mayLackInitd() && s.state.firstAsked.IsZero():
		// The plan covers the whole pod, so it must also know of the sidecars that stop later.
		s.state.askedEarly = true
		s.ask(ctx, func(ctx context.Context) *delivery.Failure { return c.Sender.Probe(ctx, pod, s.sidecar) })
	}
}

// progressOf starts afresh for each run of the sidecar.
func (c *Controller) progressOf(t task, pod *policy.Pod, sidecar policy.Container) progress {
	run := runOf(pod, sidecar)
	if state := c.progress.get(t); state.run == run {
		return state
	}
	c.queue.Forget(t)
	return progress{run: run}
}

func runOf(pod *policy.Pod, sidecar policy.Container) string {
	return string(pod.UID) + sidecar.Run.String()
}

func (c *Controller) forget(t task) {
	c.queue.Forget(t)
	c.progress.forget(t)
}

func (c *Controller) recordNotes(t task, pod *policy.Pod, fromInjection []inject.Note) {
	var notes []inject.Note
	for _, warning := range pod.Annotations.Warnings {
		notes = append(notes, inject.Note{Reason: reason.BadAnnotation, Message: warning})
	}
	if pod.Annotations.OptOut == policy.NoOptOut { // or else they were copied with the pod, and the webhook never saw it
		notes = append(notes, fromInjection...)
	}
	if len(notes) == 0 {
		c.forget(t)
		return
	}
	before := c.progress.get(t)
	for _, note := range notes {
		if before.run != string(pod.UID) || !slices.Contains(before.notes, note) {
			warning := note.Reason != reason.MethodChosen
			c.Record(events.Event{
				Pod: pod, Reason: note.Reason, Occasion: note.Message, Warning: warning, Message: note.Message,
			})
		}
	}
	c.progress.put(t, progress{run: string(pod.UID), notes: notes})
}
