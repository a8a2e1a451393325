package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

// warnAfter gives initd time to start listening, and the kubelet time to report an exit.
const warnAfter = 5 * time.Second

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
		c.recordNotes(t, pod, slices.Concat(e.admissionNotes, e.startNotes))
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
	if run := string(s.pod.UID) + s.sidecar.ID; s.state.run != run {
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
			c.Record(events.Event{Pod: pod, Reason: events.Reason(note.Reason), Occasion: note.Message, Warning: warning, Message: note.Message})
		}
	}
	c.progress.put(t, progress{run: string(pod.UID), notes: notes})
}

// stop is one attempt to stop one sidecar.
type stop struct {
	*Controller
	task    task
	pod     *policy.Pod
	verdict policy.Verdict
	sidecar policy.Container
	state   progress
}

func (s *stop) attempt(ctx context.Context) {
	if s.DryRun {
		s.state.done = true
		s.count(metrics.RouteCall, metrics.ResultDryRun)
		s.record(events.DryRun, false, fmt.Sprintf("would stop %s: the workload has ended", s.sidecar.Name))
		return
	}

	first, failure := s.Courier.Call(ctx, s.pod, s.sidecar)
	if failure == nil {
		s.state.done, s.state.problem = true, ""
		if first {
			s.count(metrics.RouteCall, metrics.ResultStopped)
			s.announce("over gRPC")
		} else {
			s.count(metrics.RouteCall, metrics.ResultDuplicate)
		}
		return
	}
	s.count(metrics.RouteCall, string(failure.Reason))
	s.Log.Debug().Stringer("pod", s.task.pod).Str("reason", string(failure.Reason)).Msg(failure.Message)
	if s.state.problem = failure.Reason; s.state.failingSince.IsZero() {
		s.state.failingSince = time.Now()
	}

	patience := warnAfter
	if s.Courier.CanAnnotate(s.pod, s.sidecar) {
		s.annotate(ctx)
		patience += s.pod.GraceFor(s.sidecar) // nothing acknowledges an annotation but the sidecar's exit
	}
	s.queue.AddRateLimited(s.task)
	if left := patience - time.Since(s.state.failingSince); left > 0 {
		s.queue.AddAfter(s.task, left)
	} else if !s.state.warned {
		s.state.warned = true
		s.record(events.Reason(failure.Reason), true, failure.Message)
	}
}

func (s *stop) annotate(ctx context.Context) {
	switch wrote, err := s.Courier.Annotate(ctx, s.pod, s.verdict.Stop()); {
	case err != nil:
		s.count(metrics.RouteAnnotation, metrics.ResultFailed)
		s.Log.Warn().Err(err).Stringer("pod", s.task.pod).Msg("cannot use the annotation route")
	case wrote && !s.state.annotated:
		s.state.annotated = true
		s.count(metrics.RouteAnnotation, metrics.ResultWritten)
		s.announce("through the annotation " + names.Stop)
	}
}

func (s *stop) announce(route string) {
	if !s.verdict.Due.IsZero() {
		s.Metrics.StopDelay.Observe(max(0, time.Since(s.verdict.Due).Seconds()))
	}
	s.record(events.WorkloadEnded, false, fmt.Sprintf("asked %s to stop, %s", s.sidecar.Name, route))
}

func (s *stop) count(route, result string) { s.Metrics.Stops.WithLabelValues(route, result).Inc() }

func (s *stop) record(reason events.Reason, warning bool, message string) {
	s.Record(events.Event{Pod: s.pod, Container: s.sidecar.Name, Reason: reason, Occasion: s.sidecar.ID, Warning: warning, Message: message})
}
