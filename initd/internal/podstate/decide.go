package podstate

import (
	"slices"
	"time"

	"github.com/lastcall/lastcall/proto/restart"
)

// MayStart reports whether a held container may run its command. A timeout of zero means none.
func MayStart(sidecars []Container, waited, timeout time.Duration) bool {
	return timeout > 0 && waited >= timeout || !slices.ContainsFunc(sidecars, func(c Container) bool { return !c.Ready })
}

// MayStop reports whether a sidecar that has been signalled may stop. A timeout of zero means none.
func MayStop(earlier []Container, waited, timeout time.Duration) bool {
	return !slices.ContainsFunc(earlier, func(c Container) bool {
		return c.Phase == Stopping || c.Phase == Running && (timeout == 0 || waited <= timeout)
	})
}

// Ending is how the workload ended.
type Ending struct {
	Failed bool
	At     time.Time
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
		ending.Failed = ending.Failed || found.Code != 0
		if found.At.After(ending.At) {
			ending.At = found.At
		}
	}
	return ending, true
}
