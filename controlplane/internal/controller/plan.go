package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// Plans have a queue and workers of their own, so that a backlog of pods with no initd delays no call.
const (
	planWorkers = 8
	// A plan also depends on the time and on the Job. So it is made again, and less often the longer it stays the same.
	shortestPlanInterval = time.Second
	longestPlanInterval  = 5 * time.Minute
	// passingTime is how long a cause that usually passes must last before it gets a Warning.
	passingTime = 30 * time.Second
)

// Patcher changes pods.
type Patcher interface {
	Take(ctx context.Context, planner policy.Planner, pod *policy.Pod, resourceVersion string, steps []policy.Step) error
}

func (c *Controller) planNext(ctx context.Context) {
	next, shutDown := c.plans.Get()
	if shutDown {
		return
	}
	defer c.plans.Done(next)
	c.guard.Run(next.pod.Namespace, next.pod.Name, func() { c.followPlan(ctx, next) })
}

// duePod is one pass over a pod whose sidecars are due to stop.
type duePod struct {
	*Controller
	task    task
	pod     *policy.Pod
	version string
	state   progress
}

func (c *Controller) followPlan(ctx context.Context, t task) {
	cached := c.scopes.pod(t.pod)
	defaults, inScope := c.defaultsIn(t.pod.Namespace)
	if cached == nil || !inScope || !policy.Decide(cached.pod.WithDefaults(defaults), time.Now()).IsDue() {
		c.plans.Forget(t)
		c.progress.forget(t)
		return
	}
	e := &duePod{Controller: c, task: t, pod: cached.pod.WithDefaults(defaults), version: cached.resourceVersion, state: c.progress.get(t)}
	if e.state.run != string(e.pod.UID) {
		e.state = progress{run: string(e.pod.UID)}
	}
	evidence := policy.Evidence{Answers: e.answers()}
	plan := e.plan(ctx, &evidence)
	if plan.NeedsOnlyInitd() && plan.Cause.Why == "" {
		c.progress.forget(t)
		return
	}
	defer func() { c.progress.put(t, e.state) }()

	if steps := plan.Next(); len(steps) > 0 && c.DryRun {
		e.recordDryRun(plan)
	} else if len(steps) > 0 {
		refused, wasRefused := errors.AsType[delivery.RefusedContainer](e.take(ctx, steps))
		if !wasRefused {
			return
		}
		evidence.Refusal = refused.Error()
		plan = e.plan(ctx, &evidence)
	}
	e.wait(plan.Cause)
}

// answers says which sidecars have an initd, as far as our calls have shown. With the replace route off, each is taken to have one.
func (e *duePod) answers() map[string]policy.Answer {
	answers, due := map[string]policy.Answer{}, policy.Names(policy.Decide(e.pod, time.Now()).ToEnd())
	for _, sidecar := range e.pod.SidecarsLeft() {
		state := e.progress.get(stopOf(e.task.pod, sidecar))
		switch {
		case !e.Planner.Covers(e.pod):
			answers[sidecar.Name] = policy.Answer{HasInitd: true}
		case state.run == runOf(e.pod, sidecar):
			answers[sidecar.Name] = state.answer(slices.Contains(due, sidecar.Name))
		}
	}
	return answers
}

func (e *duePod) plan(ctx context.Context, evidence *policy.Evidence) policy.Plan {
	plan := e.Planner.Plan(e.pod, *evidence, time.Now())
	if !plan.NeedsJob {
		return plan
	}
	var err error
	if evidence.Job, err = e.jobOf(ctx, e.pod); err != nil {
		e.Log.Warn().Err(err).Stringer("pod", e.task.pod).Msg("cannot read its Job")
	}
	return e.Planner.Plan(e.pod, *evidence, time.Now())
}

// take carries out the steps. If the pacer says to wait, it frees the worker, and the plan is made afresh when the time has come.
func (e *duePod) take(ctx context.Context, steps []policy.Step) error {
	if e.state.turn.IsZero() || steps[0].Action == policy.Replace {
		e.state.turn = time.Now().Add(e.pacer.Reserve(e.pod, steps))
	}
	if time.Now().Before(e.state.turn) {
		e.plans.AddAfter(e.task, time.Until(e.state.turn))
		return nil
	}
	e.state.turn = time.Time{}

	err := e.Patcher.Take(ctx, e.Planner, e.pod, e.version, steps)
	_, refused := errors.AsType[delivery.RefusedContainer](err)
	switch {
	case err == nil:
		e.plans.Forget(e.task)
		e.state.problem, e.state.failingSince = "", time.Time{}
		e.recordSteps(steps)
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err): // our cache is behind
		e.plans.AddRateLimited(e.task)
	case refused:
		e.counter(string(steps[0].Route), metrics.ResultFailed)()
	default:
		e.fail(steps[0], err)
	}
	return err
}

// fail warns only of an error that lasts, since the API server comes and goes.
func (e *duePod) fail(step policy.Step, err error) {
	e.counter(string(step.Route), metrics.ResultFailed)()
	if e.state.failingSince.IsZero() {
		e.state.failingSince = time.Now()
	}
	if time.Since(e.state.failingSince) >= warnAfter {
		e.warn(policy.Cause{
			Reason: reason.CannotReplace, Container: step.Sidecar.Name,
			Why: fmt.Sprintf("the controlplane cannot patch the pod: %.400q", err.Error()),
			Fix: policy.Fix{Text: "run `kubectl lastcall check`"},
		})
	}
	e.plans.AddRateLimited(e.task)
}

// wait says why the pod is left, if it is, and has it looked at again. The Warning waits, because an initd
// that another replica has just stopped looks like none.
func (e *duePod) wait(cause policy.Cause) {
	if cause != e.state.cause || e.state.causeSince.IsZero() {
		e.state.cause, e.state.causeSince = cause, time.Now()
	}
	lasted := time.Since(e.state.causeSince)
	if cause.Lasts() && lasted >= warnAfter || cause.Passing && lasted >= passingTime {
		e.warn(cause)
	}
	e.plans.AddAfter(e.task, min(max(shortestPlanInterval, lasted/4), longestPlanInterval))
}

func (e *duePod) warn(cause policy.Cause) {
	e.state.problem = cause.Reason
	e.recordOnce(events.Event{
		Container: cause.Container, Reason: cause.Reason, Warning: true,
		Message: cause.String() + ". `kubectl lastcall status` says how to end this pod",
		Count:   e.counter(metrics.RouteReplace, string(cause.Reason)),
	})
}

// recordDryRun covers every sidecar at once. A dry run stops none, so those that stop later would never become due.
func (e *duePod) recordDryRun(plan policy.Plan) {
	for _, route := range []policy.Route{policy.BySignal, policy.ByReplacing} {
		for _, name := range policy.Names(plan.By(route)) {
			e.recordOnce(dryRunEvent(route, name, e.counter(string(route), metrics.ResultDryRun)))
		}
	}
}

func dryRunEvent(route policy.Route, sidecar string, count func()) events.Event {
	step := map[policy.Route]string{
		policy.ByInitd:     "stop " + sidecar,
		policy.BySignal:    "signal " + sidecar,
		policy.ByReplacing: "give " + sidecar + " the exit image, if a rehearsal passes",
	}[route]
	return events.Event{
		Container: sidecar, Reason: reason.DryRun, Route: route, Message: "would " + step + ": the workload has ended", Count: count,
	}
}

// recordOnce records an Event unless this replica has done so lately.
func (e *duePod) recordOnce(event events.Event) {
	const remembered = 16
	if !slices.Contains(e.state.recorded, event.Message) {
		e.state.recorded = append(slices.Clip(e.state.recorded[max(0, len(e.state.recorded)-remembered):]), event.Message)
		event.Pod, event.Occasion = e.pod, event.Message
		e.Record(event)
	}
}

func (e *duePod) recordSteps(steps []policy.Step) {
	for _, step := range steps {
		name := step.Sidecar.Name
		event := events.Event{
			Pod: e.pod, Container: name, Occasion: step.Sidecar.Run.String(), Count: e.counter(string(step.Route), metrics.ResultWritten),
		}
		switch step.Action {
		case policy.Signal:
			event.Reason = reason.Signalled
		case policy.Replace:
			event.Reason = reason.ImageReplaced
		default:
			e.counter(metrics.RouteReplace, metrics.ResultRehearsed)()
			continue
		}
		event.Message = event.Reason.Say(name)
		e.Record(event)
	}
}

// recordEndings says how a signal or a replacement has ended, as soon as that shows.
func (c *Controller) recordEndings(pod *policy.Pod, stoppedByInitd []string) {
	for _, sidecar := range pod.Sidecars() {
		event := events.Event{Pod: pod, Container: sidecar.Name, Reason: reason.WorkloadEnded}
		switch {
		case sidecar.Replacement == policy.ExitImageFailed:
			event.Reason, event.Warning = reason.CannotPullExitImage, true
			event.Message = event.Reason.Say(sidecar.Name) + ". Since the rehearsal, " + c.Planner.ExitImage +
				" or something else that the container needs has gone, or the kubelet has restarted"
		case pod.Final && sidecar.Replacement == policy.ExitImageRan:
			event.Message = sidecar.Name + " was ended by the exit image"
			event.Count = func() { c.countStop(pod, sidecar.Name, metrics.RouteReplace) }
		case pod.Final && pod.WasSignalled(sidecar) && !slices.Contains(stoppedByInitd, sidecar.Name):
			event.Message = fmt.Sprintf("%s was ended by a signal, and exited %d", sidecar.Name, sidecar.ExitCode)
			event.Count = func() { c.countStop(pod, sidecar.Name, metrics.RouteSignal) }
		default:
			continue
		}
		c.Record(event)
	}
}
