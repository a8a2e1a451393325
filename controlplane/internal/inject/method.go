package inject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

// Choice is a pod's method, and why it got that one. It is part of the record.
type Choice struct {
	Method policy.Method `json:"name"`
	// Reason is usually that of an objection to the other method.
	Reason reason.Reason `json:"reason"`
	// Subject is the container, annotation, profile or pod that the reason is about.
	Subject string `json:"subject,omitempty"`
}

// WouldInject starts what the webhook says in a dry run, by which `check` knows that it has answered.
const WouldInject = "would inject the pod, by "

// ChoiceOf returns the method that a pod was given, and the sidecars that were made native. It
// reports false for a pod that was not injected, or whose record names no method.
func ChoiceOf(pod *corev1.Pod) (choice Choice, native []string, found bool) {
	r, _ := readRecord(pod)
	return r.Choice, r.nativeIn(pod), r.Choice.isMade()
}

func (c Choice) isMade() bool {
	return c.Method == policy.MethodInitd || c.Method == policy.MethodNative
}

func (c Choice) String() string { return reason.MethodChosen.Say(string(c.Method), c.because()) }

func (c Choice) because() string {
	switch i := slices.IndexFunc(objections, func(o objection) bool { return o.reason == c.Reason }); {
	case i >= 0:
		return finding{objections[i], c.Subject}.withAdvice()
	case c.Reason == reason.Requested, c.Reason == reason.EntrypointsCertain:
		return c.Reason.Say(names.Method)
	}
	return "of " + human.Quote(string(c.Reason))
}

// chooseMethod prefers initd, which ends a pod sooner and can do more. It gives all the sidecars one
// method: a native log shipper would start before an ordinary proxy, and stop after it.
func (p *plan) chooseMethod() Choice {
	asked, withoutInitd := p.summary.Annotations.Method, p.sidecarsWithoutInitd()
	if asked == policy.MethodInitd {
		return Choice{Method: policy.MethodInitd, Reason: reason.Requested}
	}
	againstInitd, objected := p.firstObjection(toInitd|toHook|toGuess, withoutInitd...)
	if asked == policy.MethodAuto && !objected {
		return Choice{Method: policy.MethodInitd, Reason: reason.EntrypointsCertain}
	}
	againstNative, objected := p.firstObjection(toNative, p.sidecars()...)
	switch {
	case asked == policy.MethodNative && !againstNative.binding:
		return p.nativeAsAsked()
	case !objected:
		return Choice{Method: policy.MethodNative, Reason: againstInitd.reason, Subject: againstInitd.subject}
	case asked == policy.MethodNative:
		p.warn("cannot use the method native, because %s", againstNative.withAdvice())
	}
	return Choice{Method: policy.MethodInitd, Reason: againstNative.reason, Subject: againstNative.subject}
}

// nativeAsAsked warns of each objection that the pod overrules. That of its Job's policy has an Event of its own.
func (p *plan) nativeAsAsked() Choice {
	choice := Choice{Method: policy.MethodNative, Reason: reason.Requested}
	for found := range p.objectionsTo(toNative, p.sidecars()) {
		if found.reason == reason.FailurePolicy {
			choice.Subject = found.subject
		} else {
			p.warn("the sidecars are native as asked, although %s", found)
		}
	}
	return choice
}

// warnings are for a pod that has asked for native sidecars, although its Job's podFailurePolicy could match one's exit code.
func (c Choice) warnings() []string {
	if c.Method != policy.MethodNative || c.Reason != reason.Requested || c.Subject == "" {
		return nil
	}
	return []string{reason.NativeExitCode.Say(Choice{Reason: reason.FailurePolicy, Subject: c.Subject}.because())}
}

// chooseSidecarsToWrap leaves each one as it is that has an objection to initd, unless the pod has asked for initd.
func (p *plan) chooseSidecarsToWrap() {
	asked := p.choice.Reason == reason.Requested
	for _, c := range p.sidecarsWithoutInitd() {
		found, objected := p.firstObjection(toInitd, c)
		c.wrapped = !objected || asked && !found.binding
		// The controller can end such a sidecar as it is.
		endsAnyway := p.Route == policy.RouteAny || p.Route.On() && c.Sidecar.ExitsZero
		switch why := whyNotWrapped(c, found); {
		case c.wrapped:
			p.warnOfOverruled(c)
		case asked:
			p.warn("cannot wrap %s, because %s.", c.Name, why)
		case !endsAnyway || found.reason != reason.EntrypointUncertain:
			p.warn("cannot wrap %s, because %s. It was not made native, because %s.", c.Name, why, p.choice.because())
		}
	}
}

func whyNotWrapped(c *container, found finding) string {
	if found.reason == reason.EntrypointUncertain {
		return "its entrypoint is not known. Unless its image holds initd, " + howToTell(c)
	}
	return found.withAdvice()
}

// WrappedAlthough comes before the objection, in the warning about a sidecar that has initd only because its pod asked.
const WrappedAlthough = " has initd as asked, although "

func (p *plan) warnOfOverruled(c *container) {
	for found := range p.objectionsTo(toInitd|toGuess, []*container{c}) {
		if found.reason == reason.EntrypointUncertain {
			p.guesses = append(p.guesses, reason.EntrypointGuessed.Say(c.Name, c.Sidecar.Profile.Name)+". To be sure, "+howToTell(c)+".")
		} else {
			p.warn("%s%s%s", c.Name, WrappedAlthough, found)
		}
	}
}
