package diagnose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// explainDelay says why sidecars that are due to stop still run. For a few seconds that needs no explaining.
func (f Facts) explainDelay(d Diagnosis, due []policy.Container) Diagnosis {
	if cause, found := f.causeOfDelay(d, due); found {
		d = cause
		d.Stuck = true
	}
	for _, event := range f.Events {
		if d.Reason == reason.NoInitd && event.Reason == string(reason.NotWrapped) {
			d.Details = append(d.Details, event.Message)
		}
	}
	if d.Stuck {
		d = f.withRemedy(d)
	}
	return d
}

func (f Facts) causeOfDelay(d Diagnosis, due []policy.Container) (Diagnosis, bool) {
	switch f.Controller {
	case NoReplicas:
		return Diagnosis{Reason: reason.NoController, Message: "no replica of the controlplane is running"}, true
	case NotWatching:
		return Diagnosis{Reason: reason.NoController, Message: "the controlplane does not watch this namespace"}, true
	}
	failure, failed := f.failedDelivery(due)
	withoutInitd, unknown := policy.Filter(due, f.lacksInitd), policy.Filter(due, f.mayLackInitd)
	switch {
	// An initd that has only just stopped does not answer either, so silence alone does not show that there is none.
	case len(withoutInitd) > 0 && (failed || d.Stuck || f.Controller != Working):
		return f.noInitd(reason.NoInitd.Say(list(withoutInitd)), failure.Details), true
	case f.Controller == NotInstalled && len(unknown) > 0:
		return f.noInitd("the spec shows no initd in "+list(unknown), nil), true
	case f.Controller == NotInstalled:
		return Diagnosis{Reason: reason.NoController, Message: "Lastcall is not installed, so nothing stops " + list(due)}, true
	case failed:
		return failure, true
	case f.Controller == NotReady:
		return Diagnosis{Reason: reason.NoController, Message: "no replica of the controlplane is ready"}, true
	case f.Controller == DryRun && len(unknown) == 0:
		return Diagnosis{Reason: reason.DryRun, Message: "dry run: would be " + d.Message}, true
	case f.Controller == DryRun:
		return Diagnosis{Reason: reason.DryRun, Message: "dry run: nothing stops " + list(due)}, true
	case d.Stuck && len(unknown) > 0: // Events expire after an hour
		return f.noInitd(silence(list(unknown)), nil), true
	}
	return d, false
}

func (f Facts) noInitd(message string, details []string) Diagnosis {
	if f.Controller == NotInstalled {
		message += ", and Lastcall is not installed"
	}
	return Diagnosis{Reason: reason.NoInitd, Message: message, Details: details}
}

func silence(sidecars string) string {
	return "no initd answers in " + sidecars + ": there is none, or the mesh intercepts its port"
}

// failedDelivery reads the controller's Warning, and corrects it with what port-forward has shown.
func (f Facts) failedDelivery(due []policy.Container) (Diagnosis, bool) {
	for _, sidecar := range due {
		if f.Controller == DryRun && f.dryRunWould(policy.ByInitd, sidecar) {
			continue // a dry run tries until it gets through, so any Warning is older
		}
		for _, event := range f.eventsAbout(sidecar) {
			d := Diagnosis{Reason: reason.Reason(event.Reason), Details: []string{event.Message}}
			switch d.Reason {
			case reason.Unreachable, reason.Refused:
				d.Message = d.Reason.Say(sidecar.Name)
			case reason.NoInitd:
				d = f.noInitd(silence(sidecar.Name), d.Details)
				if f.Initds[sidecar.Name] != nil {
					d = intercepted(sidecar)
				}
			default:
				continue
			}
			return d, true
		}
	}
	return Diagnosis{}, false
}

func intercepted(sidecar policy.Container) Diagnosis {
	return Diagnosis{
		Reason:  reason.Unreachable,
		Message: "initd runs in " + sidecar.Name + ", but the mesh turns the controlplane's call away",
		Details: []string{fmt.Sprintf("for new pods, add initd's port (from %d) to the mesh's skip list", sidecar.Sidecar.Ports()[0])},
	}
}

func (f Facts) eventsAbout(sidecar policy.Container) []corev1.Event {
	return slices.DeleteFunc(slices.Clone(f.Events), func(event corev1.Event) bool {
		return event.InvolvedObject.FieldPath != events.FieldPath(sidecar.Name)
	})
}

func (f Facts) lacksInitd(sidecar policy.Container) bool {
	answer, asked := f.Initds[sidecar.Name]
	return asked && answer == nil && sidecar.Sidecar.Initd == policy.UnknownInitd
}

func (f Facts) mayLackInitd(sidecar policy.Container) bool {
	return sidecar.Sidecar.Initd == policy.UnknownInitd && f.Initds[sidecar.Name] == nil && !f.dryRunWould(policy.ByInitd, sidecar)
}

// dryRunWould reports whether a dry run has said that it would end the sidecar by that route.
func (f Facts) dryRunWould(route policy.Route, sidecar policy.Container) bool {
	return slices.ContainsFunc(f.eventsAbout(sidecar), func(event corev1.Event) bool {
		return event.Reason == string(reason.DryRun) && event.Action == string(route)
	})
}
