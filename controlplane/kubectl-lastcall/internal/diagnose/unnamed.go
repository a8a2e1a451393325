package diagnose

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

// askAboutSidecars is for the commonest stuck Job: one with a sidecar that nobody has named.
func (f Facts) askAboutSidecars(d Diagnosis) (Diagnosis, bool) {
	ended, _ := f.Summary.PartlyEnded()
	var suspects, signs []string
	for _, c := range f.Summary.Suspects() {
		suspects, signs = append(suspects, c.Name), append(signs, c.Name+" may be one, because "+f.signOfSidecar(c))
	}
	if len(suspects) == 0 {
		return d, false
	}
	value := strings.Join(slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.Summary.Annotations.Sidecars, suspects)))), ",")
	d.Message = fmt.Sprintf("waiting for %s, although %s has ended. Is that a sidecar?", strings.Join(suspects, ", "), list(ended))
	d.Fix = fmt.Sprintf("%s. Only if it does none of the work, annotate the pod template with `%s: %s`. For this pod, run `%s`. "+
		"Lastcall then stops it, whatever it is doing",
		strings.Join(signs, "; "), names.Sidecars, value, f.command("annotate pod", "--overwrite", names.Sidecars+"="+value))
	return d, true
}

func (f Facts) signOfSidecar(c policy.Container) string {
	switch f.Summary.SignOf(c) {
	case policy.ByProgram:
		return f.Profiles.Resemblance(f.spec(c.Name))
	case policy.ByName:
		return "its name says so"
	case policy.ByDefault:
		return "a default of its namespace or of the chart says so, which is not enough for a pod's first container"
	}
	return "it has a port or a readiness probe, and the first container, " + f.Summary.Workload()[0].Name + ", has succeeded"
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

func (f Facts) spec(container string) *corev1.Container {
	return &f.Pod.Spec.Containers[policy.IndexOf(f.Summary.Containers, container)]
}
