package policy

import (
	"cmp"
	"slices"
	"time"
)

// settleTime keeps a pod out of the counts while its containers end one after another by themselves.
const settleTime = 10 * time.Second

// HangsOutOfScope reports whether only sidecars keep alive a pod that Lastcall leaves alone.
func (p *Pod) HangsOutOfScope(now time.Time) bool {
	_, exempt := Exempt(p)
	return exempt && p.WorkIsDone() && len(p.SidecarsLeft()) > 0 && p.hasSettled(now)
}

// WorkIsDone reports whether the whole workload has ended for good, even in a pod that Lastcall leaves alone.
func (p *Pod) WorkIsDone() bool {
	workload := p.Workload()
	return len(workload) > 0 && len(Filter(workload, Container.Ended)) == len(workload) && !p.RestartingAll
}

func (p *Pod) hasSettled(now time.Time) bool {
	return !p.Final && !p.Deleting && !p.LongRunning && now.After(p.SettlesAt())
}

// SettlesAt is the time from which a pod counts as hung, if no other container ends.
func (p *Pod) SettlesAt() time.Time { return p.LastExit().Add(settleTime) }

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
