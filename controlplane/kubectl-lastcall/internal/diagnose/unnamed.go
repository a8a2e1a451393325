package diagnose

import (
	"fmt"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// askAboutSidecars is for the commonest stuck Job: one with a sidecar that nobody has named.
func (f Facts) askAboutSidecars(d Diagnosis) (Diagnosis, bool) {
	suspects := f.Summary.Suspects()
	if len(suspects) == 0 {
		return d, false
	}
	ended, _ := f.Summary.PartlyEnded()
	d.Reason, d.Message = reason.MaybeSidecar, reason.MaybeSidecar.Say(list(suspects), list(ended))
	return f.withRemedy(d), true
}

// workGoesOn is what is left to say when nothing points to a sidecar.
func (f Facts) workGoesOn(d Diagnosis) (Diagnosis, bool) {
	ended, running := f.Summary.PartlyEnded()
	if len(running) == 0 {
		return d, false
	}
	d.Message = fmt.Sprintf("waiting for %s, although %s has ended. Nothing shows it to be a sidecar, so it counts as work",
		list(running), list(ended))
	return d, true
}
