package diagnose

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// explainReplacement is for sidecars that have the exit image, or that a guard keeps from it.
func (f Facts) explainReplacement(d Diagnosis, verdict policy.Verdict) (Diagnosis, bool) {
	for _, sidecar := range verdict.Containers {
		if sidecar.Replacement == policy.ExitImageMissing {
			return Diagnosis{
				Reason: Reason(events.CannotPullExitImage), Stuck: true, Message: "the node cannot pull the exit image for " + sidecar.Name,
				Fix: "let " + f.Pod.Namespace + " pull it, and the pod ends. Then restart the controlplane",
			}, true
		}
	}
	if len(verdict.ToEnd()) == 0 {
		d.Reason, d.Fix = Reason(events.ImageReplaced), ""
		d.Message = "the kubelet is stopping " + list(verdict.Containers) + ", to run the exit image"
		if d.Stuck {
			d.Fix = "see what its node is waiting for: " + f.command("describe pod")
		}
		return d, true
	}
	if f.Controller != Working || !f.Replacer.Covers(f.Summary) {
		return d, false
	}
	for _, sidecar := range verdict.ToEnd() {
		if !f.awaitsReplacement(d, sidecar) {
			continue
		}
		refused := Diagnosis{Reason: Reason(delivery.CannotReplace), Stuck: true}
		if route := f.plan(sidecar).Route; route.Way == policy.NoWay {
			refused.Message = "the image of " + sidecar.Name + " is not replaced, because " + route.String()
			refused.Fix = f.howToEnd()
			return refused, true
		}
		// Only the controlplane knows of a failed pull or patch.
		if said := slices.DeleteFunc(f.eventsAbout(sidecar), isNoRefusal); len(said) > 0 && d.Stuck {
			refused.Message, refused.Fix = said[len(said)-1].Message, "once that is mended, the pod ends"
			return refused, true
		}
	}
	return d, false
}

// awaitsReplacement is false while an initd may yet answer, as it usually does.
func (f Facts) awaitsReplacement(d Diagnosis, sidecar policy.Container) bool {
	refused := len(slices.DeleteFunc(f.eventsAbout(sidecar), isNoRefusal)) > 0
	return f.Initds[sidecar.Name] == nil && (refused || d.Stuck || f.Summary.SkipsInitd(sidecar))
}

func isNoRefusal(event corev1.Event) bool { return event.Reason != string(delivery.CannotReplace) }
