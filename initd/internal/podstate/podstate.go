// Package podstate is how the containers of a pod tell each other what they are doing. Read, then decide.
//
// They share a directory, in which the container NAME may leave:
//
//	NAME.lock      locked for as long as it runs under an initd
//	NAME.ready     once its probes have passed
//	NAME.stopping  locked from when it is told to stop, until it ends
//	NAME           its tombstone, if it ends by itself
//	NAME.sock      where a sidecar is handed the main processes of the others
//
// A swapped image keeps the initd that it was built with, so these files must never change their meaning.
package podstate

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/restart"
)

// PollInterval is short because the waits are. Unlike inotify, polling works under every runtime, and sees a lock go.
const PollInterval = 10 * time.Millisecond

const (
	lifeSuffix   = ".lock"
	socketSuffix = ".sock"
)

// Phase is what a container is doing.
type Phase uint8

const (
	// Unknown is a container that has shown nothing. It may not have started, or may be at work and unable to say so.
	Unknown Phase = iota
	// Running is a container that is there, and is neither Ready nor Stopping.
	Running
	// Ready is a sidecar whose probes have passed.
	Ready
	// Stopping is a container that has been told to stop.
	Stopping
	// Ended is a container whose latest run is known to be over.
	Ended
)

// Container is what another container has shown of itself.
type Container struct {
	Phase Phase
	// StaysDown is set for a sidecar that has ended, and has said that nobody need wait for it.
	StaysDown bool
	// ToldAt is when it was last told to stop, if that is known.
	ToldAt time.Time
	// Tombstone is nil unless it has ended by itself.
	Tombstone *Tombstone
}

// evidence is all that is known of one container. The locks are on disk, and the rest is in a Pod.
type evidence struct {
	life, stopping lock
	ready          bool

	// processLives is set while a main process that we were handed is there.
	processLives bool
	// processEnded is set once it is gone, if a later run would have handed us another.
	processEnded bool
	// reportedEnded is set once the controlplane has said so.
	reportedEnded bool
}

// container lets any sign of life outweigh any sign of an end. A free stopping lock is the weakest of
// those signs, because a workload can kill the process that holds it.
func (e evidence) container() Container {
	c := Container{ToldAt: e.stopping.takenAt}
	alive := e.life.held || e.processLives
	switch {
	case e.stopping.held:
		c.Phase = Stopping
	case !alive && (e.life.wasTaken() || e.stopping.wasTaken() || e.processEnded || e.reportedEnded):
		c.Phase, c.StaysDown = Ended, e.ready
	case e.ready:
		c.Phase = Ready
	case alive:
		c.Phase = Running
	}
	return c
}

func readLocks(path string) evidence {
	return evidence{life: checkLock(path + lifeSuffix), stopping: checkLock(launch.StoppingLock(path))}
}

// ReadSidecar is for a held container, which knows a sidecar by its ready file.
func ReadSidecar(readyFile string) Container {
	e := readLocks(strings.TrimSuffix(readyFile, launch.ReadySuffix))
	e.ready = isReady(readyFile)
	return e.container()
}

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
