package diagnose

import (
	"slices"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// Route is how the controlplane would end a pod that hangs.
type Route string

// A pod with sidecars of both kinds goes ByReplacing.
const (
	ByInitd     Route = "initd"
	ByReplacing Route = "replace"
	NoRoute     Route = "none"
)

// Ending is what would become of a pod that hangs, once the controlplane runs with no dry run.
type Ending struct {
	Route   Route  `json:"route"`
	Message string `json:"message"`
}

func (f Facts) ending(d Diagnosis) Ending {
	verdict := policy.Decide(f.Summary, f.Now)
	if len(verdict.ToEnd()) == 0 || f.Controller == NotWatching {
		return Ending{NoRoute, d.Message}
	}
	left := f.Summary.SidecarsLeft()
	bare := policy.Filter(left, f.needsReplacing)
	if len(bare) == 0 {
		if failure, failed := f.failedDelivery(left); failed {
			return Ending{NoRoute, failure.Message}
		}
		return Ending{ByInitd, "its initd would stop " + list(left)}
	}
	if route := f.plan(bare...).Route; route.Way == policy.NoWay {
		return Ending{NoRoute, "no initd answers in " + list(bare) + ", and " + route.String()}
	}
	if d.Reason == Reason(delivery.CannotReplace) { // for a cause that only the controlplane sees
		return Ending{NoRoute, d.Message}
	}
	return Ending{ByReplacing, list(bare) + " would get the exit image, and lose its log"}
}

// needsReplacing prefers the word of a dry run. An initd that answers us may still not hear the controlplane, or trust it.
func (f Facts) needsReplacing(sidecar policy.Container) bool {
	if f.said(events.WouldStop(sidecar.Name)) {
		return false
	}
	return f.said(events.WouldReplace(sidecar.Name)) || slices.Contains(policy.Names(f.bare()), sidecar.Name)
}
