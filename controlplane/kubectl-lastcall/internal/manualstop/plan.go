package manualstop

import (
	"cmp"

	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

// Planner plans for a person, who may signal and replace whether or not the controlplane may.
type Planner struct {
	policy.Planner
	// GuessedImage is set if Lastcall's image is not known, and the plan holds only once it is given.
	GuessedImage bool
}

// PlannerFor takes Lastcall's image if somebody has named one. Otherwise it uses the installation's images.
func PlannerFor(c *cluster.Cluster, image string) Planner {
	p := Planner{Planner: policy.Planner{ByHand: true, ReplacesAny: true}, GuessedImage: image == "" && c.Config == nil}
	if image == "" && c.Config != nil {
		p.Image, p.ExitImage = c.Image, c.Config.ExitImage
	} else {
		p.Image = cmp.Or(image, installation.DefaultImage)
		p.ExitImage = exitimage.Beside(p.Image, "")
	}
	return p
}

// LacksImage reports whether a plan needs the image that is not known.
func (p Planner) LacksImage(plan policy.Plan) bool { return p.GuessedImage && !plan.NeedsOnlyInitd() }
