package policy

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

const (
	// SignalPatience is how long an initd that may be there has to answer before a signal, which would do it no harm.
	SignalPatience = 500 * time.Millisecond
	// InitdPatience is how long it has before any other step.
	InitdPatience = 10 * time.Second
	// oldFailure is the age from which nobody expects failed work to run again.
	oldFailure = time.Hour
)

// Planner says how a pod's sidecars end. The controller and `rescue` carry its plan out, and `status` prints it.
type Planner struct {
	// Image holds initd, which sends the signal. Both images are empty if the route is off.
	Image, ExitImage string
	// ReplacesAny is set if a pod need not ask for its images to be replaced.
	ReplacesAny        bool
	ExcludedNamespaces []string

	// ByHand is set for `rescue`, and Force if the person also accepts that the pod may fail.
	ByHand, Force bool
	// User is the sidecars' where the pod does not say, if the person has named one.
	User *int64
}

// Evidence is what the plan needs beyond the pod.
type Evidence struct {
	// Answers has one for each sidecar that has been asked for an initd.
	Answers map[string]Answer
	// Job is nil until a plan has said NeedsJob, or if it cannot be read.
	Job *Job
	// Refusal is what the API server said, if it has refused an ephemeral container.
	Refusal string
	// ContainersBeforeRescue is how many ephemeral containers the pod had when a rescue began. Their failures do not hold it back.
	ContainersBeforeRescue int
}

// Answer is what came of asking a sidecar for its initd.
type Answer struct {
	HasInitd bool
	// Silence is how long none has answered.
	Silence time.Duration
}

// NoInitdThere is the Answer once it is certain.
var NoInitdThere = Answer{Silence: math.MaxInt64}

// Route is how a sidecar ends.
type Route string

// The routes, from the one that is tried first.
const (
	ByInitd     Route = "initd"
	BySignal    Route = "signal"
	ByReplacing Route = "replace"
	NoRoute     Route = "none"
)

// Action is what a route needs now.
type Action uint8

// A rehearsal comes before each replacement.
const (
	Wait Action = iota
	Call
	Signal
	Rehearse
	Replace
)

// Step is the plan for one sidecar.
type Step struct {
	Sidecar Container
	Route   Route
	Action  Action
	// Forced is a signal that ends in a kill, or a replacement with no rehearsal.
	Forced bool
}

// Cause is why a pod is left as it is.
type Cause struct {
	Reason reason.Reason
	// Container is the one that it is about.
	Container string
	Why       string
	Fix       Fix
	// Passing is set for a cause that usually goes away within seconds.
	Passing bool
}

// Fix takes a Cause away. The other fields say what the Text does, where `status` can act on it.
type Fix struct {
	Text string
	// BackoffLimit is the one that the pod's Job needs, and Method the one that the pod must ask for.
	BackoffLimit int32
	Method       Method
	Wait         bool
}

func (c Cause) String() string { return strings.TrimSuffix(c.Why+"; "+c.Fix.Text, "; ") }

// Lasts reports whether there is a cause, and it is not a passing one.
func (c Cause) Lasts() bool { return c.Why != "" && !c.Passing }

// Plan is how a pod ends.
type Plan struct {
	// Steps has one for each sidecar that is left, in the order in which they stop.
	Steps []Step
	// Cause, unless it is zero, keeps every sidecar with no initd as it is.
	Cause Cause
	// Risks are what a person takes on by carrying the plan out.
	Risks []string
	// NeedsJob is set if the plan would be better with Evidence.Job.
	NeedsJob bool
	// After names the pod of the same Job whose turn it is, if that is the Cause.
	After string
}

// Next returns the steps of the next change to the pod. Replacements are first, because their rehearsals grow old.
func (p Plan) Next() []Step {
	for _, action := range []Action{Replace, Rehearse, Signal} {
		if steps := p.With(action); len(steps) > 0 {
			return steps
		}
	}
	return nil
}

// With returns the steps that have that action.
func (p Plan) With(action Action) []Step {
	return slices.DeleteFunc(slices.Clone(p.Steps), func(step Step) bool { return step.Action != action })
}

// By returns the sidecars that end by that route.
func (p Plan) By(route Route) (sidecars []Container) {
	for _, step := range p.Steps {
		if step.Route == route {
			sidecars = append(sidecars, step.Sidecar)
		}
	}
	return sidecars
}

// NeedsOnlyInitd reports whether every sidecar ends by its initd.
func (p Plan) NeedsOnlyInitd() bool { return len(p.By(ByInitd)) == len(p.Steps) }

// Excludes reports whether neither the webhook nor the route acts in a namespace.
func (p Planner) Excludes(namespace string) bool {
	return slices.Contains(p.ExcludedNamespaces, namespace)
}

// Covers reports whether the pod's sidecars may be ended without initd.
func (p Planner) Covers(pod *Pod) bool {
	return p.Image+p.ExitImage != "" && !p.Excludes(pod.Namespace) && pod.Manager == nil
}

// MayCall reports whether to ask a sidecar's initd to stop it, once it is due.
func (p Planner) MayCall(pod *Pod, sidecar Container) bool {
	_, crashed := pod.crashedSidecar()
	return !p.skipsInitd(pod, sidecar) && sidecar.State == Running && (!crashed && !pod.strandsNativeSidecar(sidecar) || p.Force)
}

// strandsNativeSidecar reports whether a proxy would be gone before a native sidecar that may need it. The pod has
// accepted that if it asks for initd. So has any pod that was injected, since it could not end otherwise.
func (p *Pod) strandsNativeSidecar(sidecar Container) bool {
	accepted := p.Annotations.Method == MethodInitd || sidecar.Sidecar.Initd == InjectedInitd
	return sidecar.Sidecar.Profile.CarriesTraffic && p.shared.Value().nativeSidecar != "" && !accepted
}

// skipsInitd reports whether to take a sidecar for one with no initd, without asking.
func (p Planner) skipsInitd(pod *Pod, sidecar Container) bool {
	saysSo := pod.Annotations.Method == MethodReplace && sidecar.Sidecar.Initd == UnknownInitd
	return p.Covers(pod) && sidecar.Sidecar.Initd != InjectedInitd && (sidecar.State != Running || saysSo && !p.ByHand)
}

// Plan is pure. It gives the routes for any pod, but an action only to a sidecar that is due to stop.
func (p Planner) Plan(pod *Pod, evidence Evidence, now time.Time) Plan {
	x := &planning{Planner: p, Evidence: evidence, pod: pod, now: now, workFailed: pod.WorkHasFailed()}
	x.due = Names(Decide(pod, now).ToEnd())
	x.whyNoRestart = sync.OnceValue(x.countRestarts)
	for _, sidecar := range pod.SidecarsLeft() {
		x.plan.Steps = append(x.plan.Steps, x.chooseRoute(sidecar))
	}
	x.checkHarm()
	x.checkTurn()
	x.chooseActions()
	return x.plan
}

// planning is one run of Plan.
type planning struct {
	Planner
	Evidence
	pod        *Pod
	now        time.Time
	due        []string
	workFailed bool
	// whyNoRestart is the same for every sidecar, and may need the Job.
	whyNoRestart func() Cause
	plan         Plan
}

// leave notes why the pod must stay as it is. The first cause stands, unless it is a passing one, or the new one is LeftRunning.
func (x *planning) leave(cause Cause) {
	before := x.plan.Cause
	if before.Why == "" || cause.Lasts() && (!before.Lasts() || cause.Reason == reason.LeftRunning && before.Reason != reason.LeftRunning) {
		x.plan.Cause = cause
	}
}

// leaveUnlessForced takes a risk in place of a cause, for a person who has accepted those.
func (x *planning) leaveUnlessForced(cause Cause) {
	if x.Force {
		x.plan.Risks = append(x.plan.Risks, cause.Why)
	} else {
		x.leave(cause)
	}
}

func (x *planning) silence(sidecar Container) time.Duration {
	if x.skipsInitd(x.pod, sidecar) {
		return NoInitdThere.Silence
	}
	return x.Answers[sidecar.Name].Silence
}

func (x *planning) hasInitd(sidecar Container) bool {
	return sidecar.Sidecar.Initd == InjectedInitd || x.Answers[sidecar.Name].HasInitd && !x.skipsInitd(x.pod, sidecar)
}

// chooseRoute takes the first route that is sure to do no harm.
func (x *planning) chooseRoute(sidecar Container) Step {
	switch {
	case sidecar.Replacement == ExitImageFailed:
		x.leave(Cause{Reason: reason.CannotReplace, Container: sidecar.Name, Why: sidecar.Name + " has the exit image, which does not run"})
		return Step{Sidecar: sidecar, Route: ByReplacing}
	case sidecar.Replacement != NotReplaced:
		return Step{Sidecar: sidecar, Route: ByReplacing}
	case x.hasInitd(sidecar):
		x.checkManualStop(sidecar)
		return Step{Sidecar: sidecar, Route: ByInitd}
	}
	noSignal := x.whyNoSignal(sidecar)
	if noSignal.Why == "" {
		return Step{Sidecar: sidecar, Route: BySignal}
	}
	noReplacement := x.whyNoReplacement(sidecar)
	if noReplacement.Why == "" {
		return Step{Sidecar: sidecar, Route: ByReplacing}
	}
	if x.Force && x.Covers(x.pod) {
		if step, forced := x.force(sidecar, noSignal, noReplacement); forced {
			return step
		}
	}
	x.leave(Cause{
		Reason: noReplacement.Reason, Container: sidecar.Name, Fix: noReplacement.Fix,
		Why: fmt.Sprintf("no initd answers in %s. It is not signalled, because %s. Its image is not replaced, because %s",
			sidecar.Name, noSignal.Why, noReplacement.Why),
		Passing: noSignal.Passing || noReplacement.Passing || x.silence(sidecar) < InitdPatience,
	})
	return Step{Sidecar: sidecar, Route: NoRoute}
}

// force replaces the image if the only obstacle is that no rehearsal can be held. Otherwise it signals, which at least keeps the log.
func (x *planning) force(sidecar Container, noSignal, noReplacement Cause) (Step, bool) {
	if x.whyNoRehearsal(sidecar) == noReplacement.Why {
		x.plan.Risks = append(x.plan.Risks,
			fmt.Sprintf("%s gets the exit image with no rehearsal, because %s. If it does not run, %s",
				sidecar.Name, noReplacement.Why, x.pod.ifASidecarFails()))
		return Step{Sidecar: sidecar, Route: ByReplacing, Forced: true}, true
	}
	if last, tried := x.lastForcedSignal(sidecar); sidecar.State != Running || x.Refusal != "" || tried && last.problem != "" {
		return Step{}, false
	}
	x.plan.Risks = append(x.plan.Risks, fmt.Sprintf("%s is signalled, and killed after its grace, although %s. Unless it exits 0, %s",
		sidecar.Name, noSignal.Why, x.pod.ifASidecarFails()))
	return Step{Sidecar: sidecar, Route: BySignal, Forced: true}, true
}

// checkManualStop leaves the pod if `rescue` cannot reach an initd that the controller could.
func (x *planning) checkManualStop(sidecar Container) {
	cause := Cause{Reason: reason.LeftRunning, Container: sidecar.Name}
	switch {
	case !x.ByHand:
		return
	case sidecar.State != Running:
		cause.Why = sidecar.Name + " is waiting to start, and cannot be stopped until it has"
	case x.pod.shared.Value().hostNetwork:
		cause.Why = "initd takes no manual stop on the host network"
	}
	x.leave(cause)
}

// checkHarm finds what would follow from the pod's end, whatever the route.
func (x *planning) checkHarm() {
	if len(x.plan.Steps) == 0 {
		return
	}
	next, facts := x.plan.Steps[0].Sidecar.Name, x.pod.shared.Value()
	if crashed, found := x.pod.crashedSidecar(); found {
		x.leaveUnlessForced(Cause{
			Reason: reason.LeftRunning, Container: next,
			Why: fmt.Sprintf("the work has succeeded, but %s has exited %d. So if the other sidecars stopped, %s",
				crashed.Name, crashed.ExitCode, x.pod.ifASidecarFails()),
			// The kubelet may show a sidecar's own code just before it starts the exit image.
			Passing: crashed.Replacement == ReplacePending,
		})
	}
	for _, step := range x.plan.Steps {
		if x.pod.strandsNativeSidecar(step.Sidecar) {
			x.leaveUnlessForced(Cause{
				Reason: reason.LeftRunning, Container: step.Sidecar.Name,
				Why: fmt.Sprintf("the kubelet stops the native sidecar %s only after the proxy %s, "+
					"so what it sends as it stops would be lost", facts.nativeSidecar, step.Sidecar.Name),
				Fix: Fix{Text: "if it sends nothing then, annotate the pod with " + names.Method + "=initd", Method: MethodInitd},
			})
		}
	}
	if len(x.plan.By(ByInitd)) > 0 || !x.workFailed || x.now.Sub(x.pod.Due()) <= oldFailure {
		return
	}
	retry := x.pod.RetryWarning(x.job())
	if retry == "" || x.plan.NeedsJob {
		return
	}
	why := "the work failed over an hour ago, and " + retry
	if x.ByHand {
		x.plan.Risks = append(x.plan.Risks, why)
	} else {
		x.leave(Cause{Reason: reason.LeftRunning, Container: next, Why: why})
	}
}

// chooseActions stops no sidecar until every rehearsal has passed, so that a pod which cannot be ended stays as it was.
func (x *planning) chooseActions() {
	steps := x.plan.Steps
	for i, step := range steps {
		switch {
		case step.Route == ByInitd && x.isDue(step.Sidecar) && x.MayCall(x.pod, step.Sidecar):
			steps[i].Action = Call
		case step.Route != ByInitd && x.silence(step.Sidecar) < patienceFor(step):
			x.leave(Cause{
				Reason: reason.NoInitd, Container: step.Sidecar.Name, Passing: true, Why: "an initd may yet answer in " + step.Sidecar.Name,
			})
		}
	}
	if x.plan.Cause.Why != "" || len(x.due) == 0 {
		return
	}
	rehearsed := true
	for i, step := range steps {
		if step.Route == ByReplacing && step.Sidecar.Replacement == NotReplaced && !step.Forced {
			var passed bool
			steps[i].Action, passed = x.rehearse(step.Sidecar)
			rehearsed = rehearsed && passed
		}
	}
	for i, step := range steps {
		switch {
		case !rehearsed || !x.isDue(step.Sidecar):
		case step.Route == BySignal:
			steps[i].Action = x.signal(step)
		case step.Route == ByReplacing:
			steps[i].Action = x.replace(step)
		}
	}
}

func (x *planning) isDue(sidecar Container) bool { return slices.Contains(x.due, sidecar.Name) }

func patienceFor(step Step) time.Duration {
	switch {
	case step.Sidecar.Replacement != NotReplaced:
		return 0
	case step.Route == BySignal && step.Sidecar.Sidecar.Initd == UnknownInitd:
		return SignalPatience
	}
	return InitdPatience
}

// crashedSidecar returns one whose exit code would fail a pod that has done its work, unless the pod has asked for that.
func (p *Pod) crashedSidecar() (Container, bool) {
	i := slices.IndexFunc(p.Containers, func(c Container) bool { return !c.IsWorkload() && c.Ended() && c.ExitCode != 0 })
	if i < 0 || p.WorkHasFailed() || !p.Annotations.RestartSidecars {
		return Container{}, false
	}
	return p.Containers[i], true
}

func (p *Pod) ifASidecarFails() string {
	switch facts := p.shared.Value(); {
	case facts.onFailure && facts.job != "":
		return "the kubelet would restart it, which counts against the backoffLimit of job/" + facts.job
	case facts.onFailure:
		return "the kubelet would restart it, and the pod would stay stuck"
	case facts.job != "":
		return "the pod would fail, and job/" + facts.job + " would run its finished work again, or fail"
	}
	return "the pod would fail"
}
