package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

// warnAfter gives initd time to start listening, and the kubelet time to report an exit.
const warnAfter = 5 * time.Second

// sync looks at the pod as it is now. It trusts nothing that was true when the task was queued.
func (c *Controller) sync(ctx context.Context, t task) {
	e := c.scopes.pod(t.pod)
	if e == nil || !c.inScope(t.pod.Namespace) {
		c.forget(t)
		return
	}
	if t.container == "" {
		c.warnAboutSpec(t, e)
		return
	}

	verdict := policy.Decide(e.pod, time.Now())
	if verdict.Reason == policy.Lingering {
		c.queue.AddAfter(t, time.Until(verdict.Due))
	}
	i := slices.IndexFunc(verdict.Stop(), func(sidecar policy.Container) bool { return sidecar.Name == t.container })
	if i < 0 {
		c.forget(t)
		return
	}

	s := &stop{Controller: c, task: t, pod: e.pod, verdict: verdict, sidecar: verdict.Stop()[i], state: c.progress.get(t)}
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

func (c *Controller) warnAboutSpec(t task, e *entry) {
	run := fmt.Sprint(e.pod.UID, e.pod.Settings.Warnings, e.notWrapped)
	if c.progress.get(t).run == run {
		return
	}
	warn := func(reason policy.Reason, messages []string) {
		for _, message := range messages {
			c.Record(events.Event{Pod: e.pod, Reason: reason, Occasion: message, Warning: true, Message: message})
		}
	}
	warn(policy.BadAnnotation, e.pod.Settings.Warnings)
	warn(policy.NotWrapped, e.notWrapped)
	if len(e.pod.Settings.Warnings)+len(e.notWrapped) == 0 {
		c.forget(t)
	} else {
		c.progress.put(t, progress{run: run})
	}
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
		s.record(policy.DryRun, false, fmt.Sprintf("would stop %s: the workload has ended", s.sidecar.Name))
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
		s.record(failure.Reason, true, failure.Message)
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
	s.record(policy.WorkloadEnded, false, fmt.Sprintf("asked %s to stop, %s", s.sidecar.Name, route))
}

func (s *stop) count(route, result string) { s.Metrics.Stops.WithLabelValues(route, result).Inc() }

func (s *stop) record(reason policy.Reason, warning bool, message string) {
	s.Record(events.Event{Pod: s.pod, Container: s.sidecar.Name, Reason: reason, Occasion: s.sidecar.ID, Warning: warning, Message: message})
}
