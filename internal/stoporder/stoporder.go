// Package stoporder is the one order in which a pod's containers end. Whoever stops sidecars follows it.
package stoporder

// Stage is a container's turn. A container ends only once those of every earlier stage have.
type Stage uint8

// The stages, in order. Proxies are last, because the others may need the network while they stop.
const (
	Workload Stage = iota
	Helpers
	Proxies
	// Ignored containers end by themselves, and nothing waits for them.
	Ignored
)

// SidecarStages lists the stages that have to be asked to stop, in order.
func SidecarStages() []Stage { return []Stage{Helpers, Proxies} }

// OfSidecar returns a sidecar's stage.
func OfSidecar(carriesTraffic bool) Stage {
	if carriesTraffic {
		return Proxies
	}
	return Helpers
}
