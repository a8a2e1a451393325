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

// RunningSidecars returns them in the order in which they should stop.
func (p *Pod) RunningSidecars() (sidecars []Container) {
	for _, stage := range stoporder.SidecarStages() {
		sidecars = append(sidecars, Filter(p.Containers, func(c Container) bool { return c.Stage() == stage && c.State == Running })...)
	}
	return sidecars
}

// nextToStop returns what is left of the earliest stage of sidecars that has not ended.
func (p *Pod) nextToStop() []Container {
	for _, stage := range stoporder.SidecarStages() {
		if left := Filter(p.Containers, func(c Container) bool { return c.Stage() == stage && !c.Ended() }); len(left) > 0 {
			return left
		}
	}
	return nil
}
