package podstate

import (
	"cmp"
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/restart"
)

// MayStart reports whether a held container may run its command. A timeout of zero means none.
func MayStart(sidecars []Container, waited, timeout time.Duration) bool {
	awaited := func(c Container) bool { return c.Phase != Ready && !c.StaysDown }
	return timeout > 0 && waited >= timeout || !slices.ContainsFunc(sidecars, awaited)
}

// MayStop reports whether a sidecar that the kubelet has signalled may stop. A container runs until there is
// evidence of its end, or until patience runs out. One that is stopping is always waited for, since the kubelet will end it.
func MayStop(outlived []Container, waited, patience time.Duration) bool {
	return !slices.ContainsFunc(outlived, func(c Container) bool {
		return c.Phase == Stopping || c.Phase != Ended && waited < patience
	})
}

// Ending is how the workload ended.
type Ending struct {
	// Code is that of its first container that failed, or 0.
	Code int32
	At   time.Time
}

// EndingOf reports false until every dependent has left a tombstone and will not run again.
func EndingOf(dependents []restart.Dependent, read func(name string) Container) (ending Ending, ended bool) {
	for _, dependent := range dependents {
		found := read(dependent.Name).Tombstone
		if found == nil || dependent.Policy.Restarts(found.Code) {
			return Ending{}, false
		}
		if dependent.Sidecar {
			continue
		}
		ending.Code = cmp.Or(ending.Code, found.Code)
		if found.At.After(ending.At) {
			ending.At = found.At
		}
	}
	return ending, true
}
