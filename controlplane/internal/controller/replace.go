package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// Replacements have a queue and workers of their own, so that a backlog delays no other stop.
const (
	replacers = 4
	// replacementsPerSecond is for each replica.
	replacementsPerSecond = 50
	// initdDeadline is how long an initd that may be there has to answer.
	initdDeadline = 10 * time.Second
	// A sidecar that waits its turn is looked at again after turnInterval, and one that was refused after refusalInterval.
	turnInterval    = time.Second
	refusalInterval = 30 * time.Second
)

// Images is the API as the replace route uses it.
type Images interface {
	Replace(ctx context.Context, pod *policy.Pod, resourceVersion string, sidecar policy.Container, image string) error
	BackoffLimit(ctx context.Context, namespace, job string) (int32, error)
}

func (c *Controller) mayReplace(pod *policy.Pod, sidecar policy.Container) bool {
	return c.Replacer.Covers(pod) && sidecar.Sidecar.Initd != policy.InjectedInitd
}

func (c *Controller) canReplace(context.Context) (bool, error) { return c.PodsListed(), nil }

func (c *Controller) replaceNext(ctx context.Context) {
	next, shutDown := c.replacements.Get()
	if shutDown {
		return
	}
	defer c.replacements.Done(next)
	c.guard.Run(next.pod.Namespace, next.pod.Name, func() {
		// The cheap look comes first, so that a backlog which waits for a trial uses up none of the rate.
		if r := c.replacementFor(next); r != nil && c.pulls.inTrial(r.pod, r.sidecar) {
			c.replacements.AddAfter(next, turnInterval)
		} else if r != nil && c.replaceRate.Wait(ctx) == nil {
			c.replacementFor(next).attempt(context.WithoutCancel(ctx))
		}
	})
}

// replacement is one attempt to give one sidecar the exit image.
type replacement struct {
	stop
	resourceVersion string
}

// replacementFor returns nil if the sidecar is not due to be replaced now.
func (c *Controller) replacementFor(t task) *replacement {
	e := c.scopes.pod(t.pod)
	if defaults, inScope := c.defaultsIn(t.pod.Namespace); e != nil && inScope {
		pod := e.pod.WithDefaults(defaults)
		due := policy.Decide(pod, time.Now()).ToEnd()
		if i := slices.Index(policy.Names(due), t.container); i >= 0 && c.mayReplace(pod, due[i]) {
			s := stop{Controller: c, task: t, pod: pod, sidecar: due[i], state: c.progressOf(t, pod, due[i])}
			return &replacement{s, e.resourceVersion}
		}
	}
	c.replacements.Forget(t)
	c.progress.forget(t)
	return nil
}

func (r *replacement) attempt(ctx context.Context) {
	if r == nil {
		return
	}
	defer func() { r.progress.put(r.task, r.state) }()
	around, err := r.surroundings(ctx)
	if err != nil {
		r.fail("cannot read its Job", err)
		return
	}
	switch route := r.Replacer.Plan(r.pod, around, time.Now()).Route; {
	case route.Way == policy.NoWay:
		r.refuse(route.String() + "; `kubectl lastcall status` says how to end this pod")
		r.replacements.AddAfter(r.task, refusalInterval)
	case r.DryRun:
		r.once(events.Event{
			Reason: events.DryRun, Message: events.WouldReplace(r.sidecar.Name),
			Count: r.counter(metrics.RouteReplace, metrics.ResultDryRun),
		})
		r.replacements.AddAfter(r.task, refusalInterval) // which forgets it once the pod is gone
	case route.Way == policy.ByReplacingLater || !r.pulls.mayTry(r.pod, r.sidecar):
		r.replacements.AddAfter(r.task, turnInterval)
	default:
		r.patch(ctx)
	}
}

func (r *replacement) surroundings(ctx context.Context) (around policy.Evidence, err error) {
	around.NoInitd, around.PullFailed = []policy.Container{r.sidecar}, r.pulls.failed(r.pod, r.sidecar)
	name := r.pod.RestartingJob()
	if name == "" {
		return around, nil
	}
	around.Job = &policy.Job{}
	defaults, _ := r.defaultsIn(r.pod.Namespace)
	for _, e := range r.scopes.podsOfJob(r.pod.Namespace, name) {
		around.Job.Pods = append(around.Job.Pods, e.pod.WithDefaults(defaults))
	}
	around.Job.BackoffLimit, err = r.Images.BackoffLimit(ctx, r.pod.Namespace, name)
	return around, err
}

func (r *replacement) patch(ctx context.Context) {
	err := r.Images.Replace(ctx, r.pod, r.resourceVersion, r.sidecar, r.Replacer.Image)
	if err == nil {
		r.state.problem = ""
		r.record(events.Event{
			Reason: events.ImageReplaced, Message: fmt.Sprintf("gave %s the exit image, so that the kubelet stops it", r.sidecar.Name),
			Count: r.counter(metrics.RouteReplace, metrics.ResultWritten),
		})
		r.replacements.AddAfter(r.task, turnInterval)
		return
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) { // our cache is behind
		r.replacements.AddRateLimited(r.task)
		return
	}
	r.fail("cannot patch it", err)
}

// fail warns only of an error that lasts, since the API server comes and goes.
func (r *replacement) fail(what string, err error) {
	r.count(metrics.RouteReplace, metrics.ResultFailed)
	if r.state.failingSince.IsZero() {
		r.state.failingSince = time.Now()
	}
	if time.Since(r.state.failingSince) >= warnAfter {
		r.refuse(fmt.Sprintf("the controlplane %s: %.400q; run `kubectl lastcall check`", what, err.Error()))
	}
	r.replacements.AddRateLimited(r.task)
}

func (r *replacement) refuse(why string) {
	r.state.problem = delivery.CannotReplace
	r.once(events.Event{
		Reason: events.Reason(delivery.CannotReplace), Warning: true, Occasion: why,
		Message: fmt.Sprintf("no initd answers in %s, and its image is not replaced, because %s", r.sidecar.Name, why),
		Count:   r.counter(metrics.RouteReplace, string(delivery.CannotReplace)),
	})
}

// once records an Event unless it was the last.
func (r *replacement) once(event events.Event) {
	if r.state.lastSaid != event.Message {
		r.state.lastSaid = event.Message
		r.record(event)
	}
}

// recordReplacements says how the route ended for a pod, as soon as that shows.
func (c *Controller) recordReplacements(pod *policy.Pod) {
	for _, sidecar := range pod.Sidecars() {
		event := events.Event{Pod: pod, Container: sidecar.Name}
		switch {
		case sidecar.Replacement == policy.ExitImageMissing:
			event.Reason, event.Warning = events.CannotPullExitImage, true
			event.Message = fmt.Sprintf("%s was stopped, but the exit image did not run: its node could not pull %s, or its kubelet "+
				"restarted; run `kubectl lastcall check -n %s --pull`", sidecar.Name, c.Replacer.Image, pod.Namespace)
		case sidecar.Replacement == policy.ExitImageRan && pod.Final:
			event.Reason, event.Message = events.WorkloadEnded, sidecar.Name+" was ended by the exit image"
			event.Count = func() { c.countStop(pod, sidecar.Name, metrics.RouteReplace) }
		default:
			continue
		}
		c.Record(event)
	}
}
