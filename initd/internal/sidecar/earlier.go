package sidecar

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/lastcall/lastcall/initd/internal/podstate"
)

// earlierContainers are those that must end before this sidecar does.
//
// Each takes a stopping lock when it is told to stop, and holds it to its end. One that runs under
// initd also holds a life lock from its start, so we know that it is there before it has been told.
type earlierContainers struct {
	// tombstones are the paths from which those of the locks follow.
	tombstones []string
	// signalled is when this container was told to stop. The others are told within window of that.
	signalled time.Time
	window    time.Duration
	// untoldTimeout, if not zero, bounds the wait for a container that has not been told to stop.
	untoldTimeout time.Duration
}

func (s *sidecar) earlierContainers(signalled time.Time) earlierContainers {
	earlier := earlierContainers{signalled: signalled, window: slack(s.config.TermGrace)}
	if probeGrace := s.config.ProbeGrace; probeGrace > 0 {
		// Two probes may have failed at once, and then the rest of the pod runs on.
		earlier.untoldTimeout = probeGrace - 2*slack(probeGrace)
	}
	dir := filepath.Dir(s.config.Tombstone)
	for _, name := range s.config.Outlive {
		earlier.tombstones = append(earlier.tombstones, filepath.Join(dir, name))
	}
	for _, dependent := range s.config.StopAfter {
		if !slices.Contains(s.config.Outlive, dependent.Name) {
			earlier.tombstones = append(earlier.tombstones, filepath.Join(dir, dependent.Name))
		}
	}
	return earlier
}

// awaitHooks gives the stopping locks time to appear, and reports whether the whole pod is ending.
// A container that has ended already takes none, so that costs the whole window.
func (e earlierContainers) awaitHooks(known bool) (podIsEnding bool) {
	unaccountedFor := func(path string) bool {
		return !e.wasTold(path) && !podstate.Read(path).HasLived
	}
	for len(e.tombstones) > 0 {
		timedOut := time.Since(e.signalled) >= e.window
		known = known || slices.ContainsFunc(e.tombstones, e.wasTold)
		if timedOut || known && !slices.ContainsFunc(e.tombstones, unaccountedFor) {
			break
		}
		time.Sleep(podstate.PollInterval)
	}
	return known
}

// wasTold passes over an old lock, which a container leaves when it is restarted after a failed probe.
func (e earlierContainers) wasTold(path string) bool {
	c := podstate.Read(path)
	return c.Phase == podstate.Stopping || c.ToldAt.After(e.signalled.Add(-e.window))
}

// awaitEnd has no limit for a container that is stopping. The kubelet's SIGKILL is the limit.
func (e earlierContainers) awaitEnd() {
	for !podstate.MayStop(e.read(), time.Since(e.signalled), e.untoldTimeout) {
		time.Sleep(podstate.PollInterval)
	}
}

func (e earlierContainers) read() (containers []podstate.Container) {
	for _, path := range e.tombstones {
		containers = append(containers, podstate.Read(path))
	}
	return containers
}
