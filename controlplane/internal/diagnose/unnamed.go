package diagnose

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

// partlyEnded splits a workload that has begun to end. It returns nothing if somebody has said what the work is.
func (f Facts) partlyEnded() (ended, running []policy.Container) {
	ended = policy.Filter(f.Summary.Workload(), policy.Container.Ended)
	running = policy.Filter(f.Summary.Workload(), func(c policy.Container) bool { return c.State == policy.Running })
	if len(ended) == 0 || len(running) == 0 || len(f.Summary.Annotations.Workload) > 0 {
		return nil, nil
	}
	return ended, running
}

// askAboutSidecars is for the commonest stuck Job: one with a sidecar that nobody has named. People
// follow the advice, and it stops a container, so outliving another is not enough.
func (f Facts) askAboutSidecars(d Diagnosis) (Diagnosis, bool) {
	ended, running := f.partlyEnded()
	var suspects, signs []string
	for _, c := range running {
		if sign := f.signOfSidecar(c.Name, ended); sign != "" {
			suspects, signs = append(suspects, c.Name), append(signs, c.Name+" may be one, because "+sign)
		}
	}
	if len(suspects) == 0 {
		return d, false
	}
	value := strings.Join(slices.Concat(f.Summary.Annotations.Sidecars, suspects), ",")
	d.Message = fmt.Sprintf("waiting for %s, although %s has ended. Is that a sidecar?", strings.Join(suspects, ", "), list(ended))
	d.Fix = fmt.Sprintf("%s. Only if it does none of the work, annotate the pod template with `%s: %s`. For this pod, run `%s`. "+
		"Lastcall then stops it, whatever it is doing",
		strings.Join(signs, "; "), names.Sidecars, value, f.command("annotate pod", "--overwrite", names.Sidecars+"="+value))
	return d, true
}

func (f Facts) signOfSidecar(name string, ended []policy.Container) string {
	c := f.spec(name)
	if sign := f.Profiles.Resemblance(c); sign != "" {
		return sign
	}
	if slices.Contains(strings.Split(name, "-"), "sidecar") {
		return "its name says so"
	}
	// Work may serve its metrics too. So this counts only if what has ended looks like the work, and went well.
	first := f.Summary.Workload()[0]
	failed := slices.ContainsFunc(ended, func(c policy.Container) bool { return c.ExitCode != 0 })
	if serves(c) && first.Ended() && !failed && !serves(f.spec(first.Name)) {
		return "it has a port or a readiness probe, and the first container, " + first.Name + ", has succeeded"
	}
	return ""
}

func serves(c *corev1.Container) bool { return len(c.Ports) > 0 || c.ReadinessProbe != nil }

// workGoesOn is what is left to say when nothing points to a sidecar.
func (f Facts) workGoesOn(d Diagnosis) (Diagnosis, bool) {
	ended, running := f.partlyEnded()
	if len(running) == 0 {
		return d, false
	}
	d.Message = fmt.Sprintf("waiting for %s, although %s has ended. Nothing shows it to be a sidecar, so it counts as work",
		list(running), list(ended))
	return d, true
}

func (f Facts) spec(container string) *corev1.Container {
	return &f.Pod.Spec.Containers[slices.Index(policy.Names(f.Summary.Containers), container)]
}
