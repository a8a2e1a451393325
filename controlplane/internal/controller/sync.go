package controller

import (
	"context"
	"slices"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// sync looks at the pod as it is now. It trusts nothing that was true when the task was queued.
func (c *Controller) sync(ctx context.Context, t task) {
	e := c.scopes.pod(t.pod)
	defaults, inScope := c.defaultsIn(t.pod.Namespace)
	if e == nil || !inScope {
		c.forget(t)
		return
	}
	pod := e.pod.WithDefaults(defaults)
	if t.container == "" {
		c.recordNotes(t, pod, e.notes.all())
		return
	}

	verdict := policy.Decide(pod, time.Now())
	if verdict.Reason == policy.Lingering {
		c.queue.AddAfter(t, time.Until(verdict.Due))
	}
	i := slices.IndexFunc(verdict.Stop(), func(sidecar policy.Container) bool { return sidecar.Name == t.container })
	if i < 0 {
		c.forget(t)
		return
	}

	s := &stop{Controller: c, task: t, pod: pod, verdict: verdict, sidecar: verdict.Stop()[i], state: c.progress.get(t)}
	if run := string(s.pod.UID) + s.sidecar.Run.String(); s.state.run != run {
		s.state = progress{run: run}
		c.queue.Forget(t)
	}
	if !s.state.done {
		s.attempt(ctx)
		c.progress.put(t, s.state)
	}
}

func (c *Controller) forget(t task) {
	c.queue.Forget(t)
	c.progress.forget(t)
}

func (c *Controller) recordNotes(t task, pod *policy.Pod, fromInjection []inject.Note) {
	var notes []inject.Note
	for _, warning := range pod.Annotations.Warnings {
		notes = append(notes, inject.Note{Reason: inject.NoteBadAnnotation, Message: warning})
	}
	notes = append(notes, fromInjection...)
	if len(notes) == 0 {
		c.forget(t)
		return
	}
	before := c.progress.get(t)
	for _, note := range notes {
		if before.run != string(pod.UID) || !slices.Contains(before.notes, note) {
			warning := note.Reason != inject.NoteMethodChosen
			c.Record(events.Event{
				Pod: pod, Reason: events.Reason(note.Reason), Occasion: note.Message, Warning: warning, Message: note.Message,
			})
		}
	}
	c.progress.put(t, progress{run: string(pod.UID), notes: notes})
}
