package sidecar

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
)

// joinPod comes before the child starts, so that no container that waits for the child can start unheard.
func (s *sidecar) joinPod() {
	var err error
	s.pod, err = podstate.Join(s.config.Tombstone, s.config.Outlive)
	if err != nil {
		s.log.Error().Err(err).Msg("cannot hear from the other containers; a deletion may be slow")
	}
}

// ContainerEnded is the gRPC call.
func (s *sidecar) ContainerEnded(name string) { s.pod.ReportEnded(name) }

// outliveEarlier holds a signal back until the containers that end before this one have. It reports
// whether any of them was told to stop too, which shows that the whole pod is ending.
func (s *sidecar) outliveEarlier(signalled time.Time) (othersTold bool) {
	s.pod.ExpectReruns(s.config.Reruns)
	grace := s.shortestGrace()
	wasTold := func(c podstate.Container) bool {
		return c.Phase == podstate.Stopping || c.ToldAt.After(signalled.Add(-slack(grace)))
	}
	var othersStop, probeFailed atomic.Bool
	// If no hook has shown by then, the signal may be for a failed probe. A broken sidecar is of no use to anybody.
	defer time.AfterFunc(slack(grace), func() { probeFailed.Store(!othersStop.Load() && s.failsLivenessProbe()) }).Stop()

	for ; ; time.Sleep(podstate.PollInterval) {
		earlier := s.readEarlier()
		if slices.ContainsFunc(earlier, wasTold) {
			othersStop.Store(true)
			s.markTerminated()
		}
		if podstate.MayStop(earlier, time.Since(signalled), grace-2*slack(grace)) || probeFailed.Load() && !othersStop.Load() {
			return othersStop.Load()
		}
	}
}

// readEarlier includes the fast path's containers, if they have shown themselves. They may have no hook to do so now.
func (s *sidecar) readEarlier() (earlier []podstate.Container) {
	for _, name := range s.config.Outlive {
		earlier = append(earlier, s.pod.Read(name))
	}
	for _, dependent := range s.config.StopAfter {
		if slices.Contains(s.config.Outlive, dependent.Name) {
			continue
		}
		if c := s.pod.Read(dependent.Name); c.Phase != podstate.Unknown {
			earlier = append(earlier, c)
		}
	}
	return earlier
}

func (s *sidecar) failsLivenessProbe() bool {
	return !s.config.Liveness.IsZero() && probe.LikeKubelet(context.Background(), s.config.Liveness, s.child.Run) != nil
}
