package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

const (
	// warnAfter gives initd time to start listening, and the kubelet time to report an exit.
	warnAfter = 5 * time.Second
	// The kubelet can miss a change to an annotation, and then passes it on only at its next periodic sync, up to 90 s
	// later. So a sidecar that outlives its annotation by reannotateAfter gets a second one.
	reannotateAfter = 3 * time.Second
)

// stop is one attempt to stop one sidecar.
type stop struct {
	*Controller
	task    task
	pod     *policy.Pod
	verdict policy.Verdict
	sidecar policy.Container
	state   progress
	// job decides whether the sidecar may exit with the code of work that has failed.
	job *policy.Job
}

func (s *stop) attempt(ctx context.Context) {
	defer func() { s.progress.put(s.task, s.state) }()
	if s.state.askedEarly {
		s.state.askedEarly, s.state.firstAsked = false, time.Time{}
	}
	send := s.call
	if s.DryRun {
		send = s.probe
	} else {
		s.job = s.jobOfFailed(ctx, s.pod)
	}
	failure := s.ask(ctx, send)
	if failure == nil {
		s.state.done, s.state.problem = true, ""
		return
	}
	s.count(metrics.RouteCall, string(failure.Reason))
	s.Log.Debug().Stringer("pod", s.task.pod).Str("reason", string(failure.Reason)).Msg(failure.Message)
	s.state.problem = failure.Reason
	if s.state.failingSince.IsZero() {
		s.state.failingSince = time.Now()
	}

	if s.mayLackInitd() {
		s.state.warned = true // the plan says what is wrong, if anything is
	}

	warnAt := s.state.failingSince.Add(warnAfter)
	if !s.DryRun && s.Sender.CanAnnotate(s.pod, s.sidecar) {
		s.annotate(ctx)
		warnAt = warnAt.Add(s.pod.GraceFor(s.sidecar)) // nothing acknowledges an annotation but the sidecar's exit
	}
	if s.retriesSlowly() {
		s.queue.AddAfter(s.task, slowCallInterval)
	} else {
		s.queue.AddRateLimited(s.task)
	}
	if time.Now().Before(warnAt) {
		s.queue.AddAfter(s.task, time.Until(warnAt))
	} else if !s.state.warned {
		s.state.warned = true
		s.record(events.Event{Reason: failure.Reason, Warning: true, Message: failure.Message})
	}
}

func (s *stop) mayLackInitd() bool {
	return s.Planner.Covers(s.pod) && s.sidecar.Sidecar.Initd != policy.InjectedInitd
}

// ask makes a call, and has the pod planned again when the answer changes. A mesh may never answer, so it does so after a timeout too.
func (s *stop) ask(ctx context.Context, send func(context.Context) *delivery.Failure) *delivery.Failure {
	if !s.mayLackInitd() {
		return send(ctx)
	}
	plan := planOf(s.task.pod)
	if s.state.firstAsked.IsZero() {
		s.state.firstAsked = time.Now()
		s.progress.put(s.task, s.state)
		// The queue keeps only the earliest of the times that it is given for a task.
		time.AfterFunc(policy.SignalPatience, func() { s.plans.Add(plan) })
	}
	before, failure := s.state, send(ctx)
	s.state.answered, s.state.noInitd = failure == nil, failure != nil && failure.NoInitd
	s.progress.put(s.task, s.state)
	if s.state.answered != before.answered || s.state.noInitd != before.noInitd {
		s.plans.Add(plan)
	}
	return failure
}

func (s *stop) retriesSlowly() bool { return time.Since(s.state.failingSince) >= slowRetriesAfter }

// call counts a stop only if initd says that it was the first, which it tells one replica.
func (s *stop) call(ctx context.Context) *delivery.Failure {
	first, failure := s.Sender.Call(ctx, s.pod, s.job, s.sidecar)
	if failure != nil {
		return failure
	}
	if !first {
		s.count(metrics.RouteCall, metrics.ResultDuplicate)
		return nil
	}
	s.count(metrics.RouteCall, metrics.ResultStopped)
	s.rememberCall(s.pod, s.sidecar)
	if !s.verdict.Due.IsZero() {
		s.Metrics.StopDelay.Observe(max(0, time.Since(s.verdict.Due).Seconds()))
	}
	s.record(events.Event{Reason: reason.WorkloadEnded, Message: fmt.Sprintf("asked %s to stop, over gRPC", s.sidecar.Name)})
	return nil
}

// probe takes the place of call in a dry run. It records that the sidecar would stop only if an initd would accept the call.
func (s *stop) probe(ctx context.Context) *delivery.Failure {
	route := metrics.RouteCall
	if failure := s.Sender.Probe(ctx, s.pod, s.sidecar); failure != nil {
		if !s.annotationWouldStop(failure) {
			failure.Message = "dry run: " + failure.Message
			return failure
		}
		route = metrics.RouteAnnotation
	}
	s.record(dryRunEvent(policy.ByInitd, s.sidecar.Name, s.counter(route, metrics.ResultDryRun)))
	return nil
}

// annotationWouldStop is true only of an initd that we injected. Of any other, we know neither that it is there nor which keys it trusts.
func (s *stop) annotationWouldStop(failure *delivery.Failure) bool {
	injected := s.sidecar.Sidecar.Initd == policy.InjectedInitd
	return injected && failure.Reason == reason.Unreachable && s.Sender.CanAnnotate(s.pod, s.sidecar)
}

func (s *stop) annotate(ctx context.Context) {
	if s.retriesSlowly() && time.Since(s.state.lastAnnotation) < slowAnnotationInterval {
		return
	}
	s.state.lastAnnotation = time.Now()
	first := s.state.firstAnnotation.IsZero()
	again := !first && !s.state.reannotated && time.Since(s.state.firstAnnotation) >= reannotateAfter
	write := s.Sender.Annotate
	if again {
		write = s.Sender.Reannotate
	}
	if err := write(ctx, s.pod, s.job, s.verdict.Stop()); err != nil {
		s.count(metrics.RouteAnnotation, metrics.ResultFailed)
		s.Log.Warn().Err(err).Stringer("pod", s.task.pod).Msg("cannot use the annotation route")
		return
	}
	if again {
		s.state.reannotated = true
	}
	if first {
		s.state.firstAnnotation = time.Now()
		s.record(events.Event{
			Reason:  reason.StopWritten,
			Message: reason.StopWritten.Say(s.sidecar.Name, names.Stop),
			Count:   s.counter(metrics.RouteAnnotation, metrics.ResultWritten),
		})
	}
}

func (s *stop) count(route, result string) { s.counter(route, result)() }

func (c *Controller) counter(route, result string) func() {
	return c.Metrics.Stops.WithLabelValues(route, result).Inc
}

func (s *stop) record(event events.Event) {
	event.Pod, event.Container, event.Occasion = s.pod, s.sidecar.Name, s.sidecar.Run.String()+event.Occasion
	s.Record(event)
}
