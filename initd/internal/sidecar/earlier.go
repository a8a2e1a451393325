package sidecar

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
)

// joinPod listens before the child starts. A held container announces itself once the child is ready, and we must not miss that.
func (s *sidecar) joinPod() {
	var err error
	s.pod, err = podstate.Join(s.config.Tombstone, s.config.Outlive)
	if err != nil {
		s.log.Error().Err(err).Msg("cannot hear from the other containers; a deletion may be slow")
	}
}

// ContainerEnded is the gRPC call.
func (s *sidecar) ContainerEnded(name string) { s.pod.ReportEnded(name) }

// outliveOthers holds a signal back until the containers that end before this one have. It reports
// whether any of them was told to stop too, which shows that the whole pod is ending.
func (s *sidecar) outliveOthers(signalled time.Time) (othersTold bool) {
	s.pod.ExpectReruns(s.config.Reruns)
	grace := s.shortestGrace()
	wasTold := func(c podstate.Container) bool {
		return c.Phase == podstate.Stopping || c.ToldAt.After(signalled.Add(-slack(grace)))
	}
	var othersStop, probeFailed atomic.Bool
	// If no other container is stopping by then, the signal may be for a failed probe. A broken sidecar need not stay up.
	defer time.AfterFunc(slack(grace), func() { probeFailed.Store(!othersStop.Load() && s.failsLivenessProbe()) }).Stop()

	for ; ; time.Sleep(podstate.PollInterval) {
		outlived := s.readOutlived()
		if slices.ContainsFunc(outlived, wasTold) {
			othersStop.Store(true)
			s.markTerminated()
		}
		if podstate.MayStop(outlived, time.Since(signalled), grace-2*slack(grace)) || probeFailed.Load() && !othersStop.Load() {
			return othersStop.Load()
		}
	}
}

// readOutlived also covers the fast path's containers, but only those that are known to have started, since they may have no preStop hook.
func (s *sidecar) readOutlived() (outlived []podstate.Container) {
	for _, name := range s.config.Outlive {
		outlived = append(outlived, s.pod.Read(name))
	}
	for _, dependent := range s.config.StopAfter {
		if slices.Contains(s.config.Outlive, dependent.Name) {
			continue
		}
		if c := s.pod.Read(dependent.Name); c.Phase != podstate.Unknown {
			outlived = append(outlived, c)
		}
	}
	return outlived
}

func (s *sidecar) failsLivenessProbe() bool {
	return !s.config.Liveness.IsZero() && probe.LikeKubelet(context.Background(), s.config.Liveness, s.child.Run) != nil
}
