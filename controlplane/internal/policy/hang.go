package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// settleTime keeps a pod out of the counts while its containers end one after another by themselves.
const settleTime = 10 * time.Second

// Sign is what makes a container of the workload look like a sidecar.
type Sign uint8

// People act on these, and that stops a container. So to outlive another is not enough.
const (
	NoSign Sign = iota
	// ByProgram is for a container that a profile resembles.
	ByProgram
	ByName
	// ByDefault is for the first container of the workload, if a default names it as a sidecar.
	ByDefault
	// ByServing is for one with a port or a readiness probe.
	ByServing
)

// PartlyEnded splits a workload that has begun to end. It returns nothing if somebody has said what the work is.
func (p *Pod) PartlyEnded() (ended, running []Container) {
	ended = Filter(p.Workload(), Container.Ended)
	running = Filter(p.Workload(), func(c Container) bool { return c.State == Running })
	if len(ended) == 0 || len(running) == 0 || len(p.Annotations.Workload) > 0 && running[0].looks&namedByDefault == 0 {
		return nil, nil
	}
	return ended, running
}

// Suspects are the containers that may be sidecars which nobody has named.
func (p *Pod) Suspects() []Container {
	_, running := p.PartlyEnded()
	return Filter(running, func(c Container) bool { return p.SignOf(c) != NoSign })
}

// SignOf is for a container of the workload that has outlived another.
func (p *Pod) SignOf(c Container) Sign {
	// Work may serve its metrics too. So serving counts only if what has ended looks like the work, and went well.
	first := p.Containers[slices.IndexFunc(p.Containers, Container.IsWorkload)]
	switch {
	case c.looks&resembles != 0:
		return ByProgram
	case slices.Contains(strings.Split(c.Name, "-"), "sidecar"):
		return ByName
	case c.looks&namedByDefault != 0:
		return ByDefault
	case c.looks&serves != 0 && first.Ended() && !p.WorkHasFailed() && first.looks&serves == 0:
		return ByServing
	}
	return NoSign
}

// IsSuspected reports whether the pod may be hanging on a sidecar that nobody has named.
func (p *Pod) IsSuspected(now time.Time) bool { return p.hasSettled(now) && len(p.Suspects()) > 0 }

// HangsOutOfScope reports whether only sidecars keep alive a pod that Lastcall leaves alone.
func (p *Pod) HangsOutOfScope(now time.Time) bool {
	_, exempt := Exempt(p)
	return exempt && p.WorkIsDone() && len(p.SidecarsLeft()) > 0 && p.hasSettled(now)
}

// WorkIsDone holds whether or not Lastcall leaves the pod alone.
func (p *Pod) WorkIsDone() bool {
	workload := p.Workload()
	return len(workload) > 0 && len(Filter(workload, Container.Ended)) == len(workload) && !p.RestartingAll
}

func (p *Pod) hasSettled(now time.Time) bool {
	return !p.Final && !p.Deleting && !p.LongRunning && now.After(p.LastExit().Add(settleTime))
}

// LastExit is the latest exit of a container of the workload, or zero.
func (p *Pod) LastExit() (last time.Time) {
	for _, c := range p.Workload() {
		if finished := c.changed(); c.State == Exited && finished.After(last) {
			last = finished
		}
	}
	return last
}

// LastSidecar names the one whose exit ended a pod that has finished.
func (p *Pod) LastSidecar() string {
	if len(p.Sidecars()) == 0 {
		return ""
	}
	return slices.MaxFunc(p.Sidecars(), func(a, b Container) int {
		return cmp.Or(cmp.Compare(a.changedAt, b.changedAt), cmp.Compare(a.Stage(), b.Stage()))
	}).Name
}
