package diagnose

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// Ending is what would become of a pod that hangs, once the controlplane runs with no dry run.
type Ending struct {
	// Route is that of the sidecar that loses the most.
	Route   policy.Route `json:"route"`
	Message string       `json:"message"`
}

func noInitdIn(sidecars []policy.Container) map[string]policy.Answer {
	answers := map[string]policy.Answer{}
	for _, sidecar := range sidecars {
		answers[sidecar.Name] = policy.NoInitdThere
	}
	return answers
}

// evidence takes every other sidecar to have an initd.
func (f Facts) evidence(withoutInitd []policy.Container) policy.Evidence {
	answers := noInitdIn(withoutInitd)
	for _, sidecar := range f.Summary.SidecarsLeft() {
		if _, lacksIt := answers[sidecar.Name]; !lacksIt {
			answers[sidecar.Name] = policy.Answer{HasInitd: true}
		}
	}
	return policy.Evidence{Answers: answers, Job: f.Job}
}

// rescuePlan is what `rescue` would do, except that failed attempts stand. If not, we would advise the same rescue for ever.
func (f Facts) rescuePlan() policy.Plan {
	return f.Rescue.Plan(f.Summary, f.evidence(f.withoutInitd()), f.Now)
}

// plan is what the controlplane would do. A dry run's Events count for more than our own calls, which reach an initd that it may not.
func (f Facts) plan() policy.Plan {
	withoutInitd := policy.Names(f.withoutInitd())
	return f.Planner.Plan(f.Summary, f.evidence(policy.Filter(f.Summary.SidecarsLeft(), func(c policy.Container) bool {
		wouldGoWithout := f.dryRunWould(policy.BySignal, c) || f.dryRunWould(policy.ByReplacing, c)
		return !f.dryRunWould(policy.ByInitd, c) && (wouldGoWithout || slices.Contains(withoutInitd, c.Name))
	})), f.Now)
}

// explainPlan is for a pod that the controlplane leaves as it is, or is ending without initd.
func (f Facts) explainPlan(d Diagnosis) (Diagnosis, bool) {
	plan, warning := f.plan(), f.lastWarning()
	pending := policy.Filter(f.Summary.SidecarsLeft(), func(c policy.Container) bool { return c.Replacement != policy.NotReplaced })
	// Until one of these holds, an initd may yet answer, as it usually does.
	settled := d.Stuck || warning != nil || f.Summary.HasAttempts() || len(plan.With(policy.Call)) == 0 && plan.NeedsOnlyInitd() ||
		f.Summary.Annotations.Method == policy.MethodReplace
	switch i := slices.IndexFunc(pending, func(c policy.Container) bool { return c.Replacement == policy.ExitImageFailed }); {
	case i >= 0:
		return Diagnosis{
			Reason: reason.CannotPullExitImage, Stuck: true, Message: plan.Cause.Why, Fix: "see why: " + f.command("describe pod"),
		}, true
	case len(pending) > 0:
		d.Reason, d.Message, d.Fix = reason.ImageReplaced, "the kubelet is stopping "+list(pending)+", to run the exit image", ""
	case f.Controller != Working || !settled || !f.Planner.Covers(f.Summary) && plan.Cause.Reason != reason.LeftRunning:
		return d, false
	case plan.Cause.Lasts() || plan.Cause.Passing && warning != nil && !plan.NeedsJob:
		return f.withRemedy(Diagnosis{Reason: plan.Cause.Reason, Stuck: true, Message: plan.Cause.Why}), true
	case plan.NeedsOnlyInitd():
		return d, false
	case warning != nil && (len(plan.Next()) > 0 || plan.NeedsJob): // only the controlplane knows of a patch that was refused
		return f.withRemedy(Diagnosis{Reason: reason.Reason(warning.Reason), Stuck: true, Message: warning.Message}), true
	case plan.Cause.Passing:
		d.Message, d.Fix = plan.Cause.Why, ""
	default:
		d.Message, d.Fix = "no initd answers, so "+describe(plan), ""
	}
	if d.Stuck {
		d.Fix = "if this lasts, see what it is waiting for: " + f.command("describe pod")
	}
	return d, true
}

// lastWarning returns the latest Event in which the controlplane says why it leaves the pod, or nil.
func (f Facts) lastWarning() (last *corev1.Event) {
	for i, event := range f.Events {
		leaves := slices.Contains([]reason.Reason{reason.NoInitd, reason.CannotReplace, reason.LeftRunning}, reason.Reason(event.Reason))
		if leaves && (last == nil || !event.LastTimestamp.Before(&last.LastTimestamp)) {
			last = &f.Events[i]
		}
	}
	return last
}

func (f Facts) ending(d Diagnosis) Ending {
	if !policy.Decide(f.Summary, f.Now).IsDue() || f.Controller == NotWatching {
		return Ending{policy.NoRoute, d.Message}
	}
	plan := f.plan()
	failure, failed := f.failedDelivery(f.Summary.SidecarsLeft())
	switch {
	case plan.Cause.Lasts():
		return Ending{policy.NoRoute, plan.Cause.Why}
	case plan.NeedsOnlyInitd() && failed:
		return Ending{policy.NoRoute, failure.Message}
	case routeOf(plan) == policy.NoRoute || f.Controller == Working && f.lastWarning() != nil && d.Message == f.lastWarning().Message:
		return Ending{policy.NoRoute, d.Message}
	}
	if retry := f.Summary.RetryWarning(f.Job); retry != "" && d.Outcome.Job == "" {
		return Ending{routeOf(plan), describe(plan) + ". Its work has failed, and " + retry}
	}
	return Ending{routeOf(plan), describe(plan)}
}

func routeOf(plan policy.Plan) policy.Route {
	for _, route := range []policy.Route{policy.NoRoute, policy.ByReplacing, policy.BySignal} {
		if len(plan.By(route)) > 0 {
			return route
		}
	}
	return policy.ByInitd
}

func describe(plan policy.Plan) string {
	var parts []string
	for _, step := range plan.Steps {
		parts = append(parts, step.Sidecar.Name+map[policy.Route]string{
			policy.ByInitd:     " is stopped by its initd",
			policy.BySignal:    " is signalled, and keeps its log",
			policy.ByReplacing: " gets the exit image if a rehearsal passes, and loses its log",
			policy.NoRoute:     " has yet to run",
		}[step.Route])
	}
	return strings.Join(parts, "; ")
}
