package manualstop

import (
	"cmp"
	"slices"
	"time"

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

// Needs reports whether `rescue` takes up a pod with that verdict.
func Needs(verdict policy.Verdict) bool {
	return verdict.Reason == policy.WorkloadEnded || verdict.Reason == policy.SidecarNotRunning
}

// Plan is the shared plan, as a person may carry it out.
func (m Means) Plan(pod *policy.Pod, evidence policy.Evidence, now time.Time) policy.Plan {
	m.Replacer.ByHand = true
	return m.Replacer.Plan(pod, evidence, now)
}

// LacksImage reports whether a plan holds only once Lastcall's image is given.
func (m Means) LacksImage(plan policy.Plan) bool {
	return len(plan.ToReplace)+len(plan.ToSignal) > 0 && m.Image == ""
}

func has(containers []policy.Container, one policy.Container) bool {
	return slices.Contains(policy.Names(containers), one.Name)
}
