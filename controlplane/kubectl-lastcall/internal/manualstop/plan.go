package manualstop

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

// Means are what a rescue has to work with. A person may use the replace route whether or not the controlplane may.
type Means struct {
	// Image is Lastcall's, or "" if it is not known.
	Image    string
	Replacer policy.Replacer
}

// MeansIn takes Lastcall's image if somebody has named one. An installation from before the route has no exit image.
func MeansIn(c *cluster.Cluster, image string) Means {
	if image != "" || c.Config == nil {
		return Means{image, policy.Replacer{Image: exitimage.Beside(cmp.Or(image, installation.DefaultImage), "")}}
	}
	return Means{c.Image, policy.Replacer{Image: c.Config.ExitImage, PullSecrets: c.Config.Injector.PullSecrets}}
}

// Plan is how a rescue would end a pod. `status` and `rescue` both go by it, and so agree.
type Plan struct {
	// The sidecars in which no initd answers are all ToReplace or, if a guard forbids that, all ToSignal.
	ToReplace, ToSignal []policy.Container
	// Risk is what Risk says of signalling them. Obstacle is what leaves no way at all.
	Risk, Obstacle string
	// LacksImage is set if the rest holds only once Lastcall's image is given.
	LacksImage bool
}

// Hindrance is why a plain rescue would skip the pod even with the image, or "".
func (p Plan) Hindrance() string { return cmp.Or(p.Obstacle, p.Risk) }

// Needs reports whether `rescue` takes up a pod with that verdict.
func Needs(verdict policy.Verdict) bool {
	return verdict.Reason == policy.WorkloadEnded || verdict.Reason == policy.SidecarNotRunning
}

// Plan is pure. bare are the sidecars that have yet to end, and in which no initd answers.
func (m Means) Plan(pod *corev1.Pod, summary *policy.Pod, bare []policy.Container, around policy.Surroundings, now time.Time) Plan {
	plan := Plan{LacksImage: len(bare) > 0 && m.Image == ""}
	if len(bare) > 0 {
		if route := m.Replacer.Route(summary, bare[0], around, now); route.Way != policy.NoWay {
			plan.ToReplace = bare
		} else {
			plan.ToSignal, plan.Risk = bare, Risk(pod, summary, bare)
			if plan.Risk != "" && m.Replacer.Image != "" {
				plan.Risk += ". Its image cannot be replaced, because " + route.Why
			}
		}
	}
	for _, sidecar := range summary.SidecarsLeft() {
		switch {
		case sidecar.Replacement == policy.ExitImageMissing:
			plan.Obstacle = "its node cannot pull the exit image"
		case sidecar.State != policy.Running && !has(plan.ToReplace, sidecar):
			plan.Obstacle = sidecar.Name + " is waiting to start, and cannot be stopped until it has"
		case pod.Spec.HostNetwork && !has(bare, sidecar):
			plan.Obstacle = "initd takes no manual stop on the host network"
		}
	}
	return plan
}

func has(containers []policy.Container, one policy.Container) bool {
	return slices.Contains(policy.Names(containers), one.Name)
}
