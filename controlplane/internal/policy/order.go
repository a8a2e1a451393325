package policy

import "github.com/lastcall/lastcall/internal/stoporder"

// Stage is the container's turn to end.
func (c Container) Stage() stoporder.Stage {
	if c.Ignored {
		return stoporder.Ignored
	}
	if c.Sidecar == nil {
		return stoporder.Workload
	}
	return stoporder.OfSidecar(c.Sidecar.Profile.CarriesTraffic)
}

// SidecarsLeft returns those that have not ended, in the order in which they should stop.
func (p *Pod) SidecarsLeft() (sidecars []Container) {
	for _, stage := range stoporder.SidecarStages() {
		sidecars = append(sidecars, Filter(p.Containers, func(c Container) bool { return c.Stage() == stage && !c.Ended() })...)
	}
	return sidecars
}

// RunningSidecars leaves out those that have yet to start.
func (p *Pod) RunningSidecars() []Container {
	return Filter(p.SidecarsLeft(), func(c Container) bool { return c.State == Running })
}

// nextToStop returns what is left of the earliest stage of sidecars that has not ended.
func (p *Pod) nextToStop() []Container {
	left := p.SidecarsLeft()
	return Filter(left, func(c Container) bool { return c.Stage() == left[0].Stage() })
}
