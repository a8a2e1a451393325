// Package robustness runs a random mix of Jobs under faults, records what the API showed, and then
// judges that history. The judge shares no code with Lastcall.
package robustness

import (
	"fmt"
	"slices"
	"strings"
)

// Plan is what a Job was asked to do.
type Plan struct {
	Name string
	// ExitCode is what its container "main" ends with, for good.
	ExitCode  int32
	OnFailure bool
	// FastPath is set if the pod has tombstones. Its sidecars may then exit in the same instant as the workload.
	FastPath bool
	// Swapped is set if initd came with the proxy's image.
	Swapped bool
}

// Observation is one version of a Job's pod.
type Observation struct {
	Job, UID, IP, Phase string
	Deleting, Gone      bool
	Containers          []Container
}

// Container is one container's state in an Observation.
type Container struct {
	Name string
	// Exit is nil unless it has exited. LastExit is that of the run before.
	Exit, LastExit *int32
}

func (c Container) isWorkload() bool { return strings.HasPrefix(c.Name, "main") }

func (c Container) everExited(code int32) bool {
	return c.Exit != nil && *c.Exit == code || c.LastExit != nil && *c.LastExit == code
}

const (
	// lostProxy is how a workload reports that its proxy was stopped under it.
	lostProxy = 99
	// startError is how the runtime reports a start that a dying kubelet cut short.
	startError = 128
)

// Findings are the Jobs that broke each invariant.
type Findings struct {
	EarlyStops, Stuck, WrongPhases []string
	// NeverStarted lost a container to the kubelet's restart, before any code of ours or theirs ran.
	// They must end all the same, but how is not up to us.
	NeverStarted []string
}

// Check judges each Job by the first pod that it had.
func Check(plans []Plan, history []Observation) (f Findings) {
	lives := map[string][]Observation{}
	for _, o := range history {
		if life := lives[o.Job]; len(life) == 0 || life[0].UID == o.UID {
			lives[o.Job] = append(life, o)
		}
	}
	for _, plan := range plans {
		life := lives[plan.Name]
		end := slices.IndexFunc(life, Observation.Over)
		switch {
		case end < 0:
			f.Stuck = append(f.Stuck, plan.Name)
		case !plan.OnFailure && slices.ContainsFunc(life[end].Containers, func(c Container) bool { return c.everExited(startError) }):
			f.NeverStarted = append(f.NeverStarted, plan.Name)
			continue
		case !life[end].Deleting:
			if problem := plan.wrongEnding(life[end]); problem != "" {
				f.WrongPhases = append(f.WrongPhases, plan.Name+": "+problem)
			}
		}
		if slices.ContainsFunc(life, plan.stoppedEarly) {
			f.EarlyStops = append(f.EarlyStops, plan.Name)
		}
	}
	return f
}

// Over reports whether the pod holds no resources any more.
func (o Observation) Over() bool { return o.Gone || o.Phase == "Succeeded" || o.Phase == "Failed" }

func (p Plan) stoppedEarly(o Observation) bool {
	if o.Deleting && p.Swapped {
		return false // the kubelet stops everything at once, and only injection puts that in order
	}
	stopped, needed := false, false
	for _, c := range o.Containers {
		switch {
		case !c.isWorkload():
			stopped = stopped || c.Exit != nil && *c.Exit == 0
		case c.everExited(lostProxy):
			return true
		default:
			needed = needed || c.Exit == nil || p.OnFailure && *c.Exit != 0
		}
	}
	// The kubelet reports a deleted pod's exits together, so there only the workload can tell.
	return stopped && needed && !p.FastPath && !o.Deleting
}

func (p Plan) wrongEnding(last Observation) string {
	want := "Succeeded"
	if p.ExitCode != 0 {
		want = "Failed"
	}
	if last.Phase != want {
		return fmt.Sprintf("%s, want %s", last.Phase, want)
	}
	for _, c := range last.Containers {
		code := int32(0)
		if c.Name == "main" {
			code = p.ExitCode
		}
		if c.Exit == nil || *c.Exit != code {
			return fmt.Sprintf("%s did not exit %d", c.Name, code)
		}
	}
	return ""
}
