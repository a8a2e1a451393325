package sidecar

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/launch"
)

// The kubelet signals a container when its pod is cut short, when the pod's sandbox has died, and when
// the container's own probe has failed. Only in the first two cases do the other containers stop too.

// longestSlack is how much sooner we act than the kubelet's SIGKILL, after which the container's exit code would be 137.
// It is also as long as another container's preStop hook usually takes to show.
const longestSlack = 2 * time.Second

// deletionLag is how long after the kubelet's signal the controller may tell us of a deletion.
const deletionLag = time.Second

func slack(grace time.Duration) time.Duration { return min(longestSlack, grace/3) }

// shortestGrace is the time that we can count on, whatever the kubelet's reason.
func (s *sidecar) shortestGrace() time.Duration {
	return min(cmp.Or(s.config.TermGrace, human.Unlimited), cmp.Or(s.config.ProbeGrace, human.Unlimited))
}

// endSignals lists the signals that do not go straight to the child.
func (s *sidecar) endSignals() []syscall.Signal {
	switch {
	case len(s.config.Outlive) > 0 || s.config.TermGrace > 0 || s.config.ProbeGrace > 0:
		// The kubelet sends the image's stop signal, which we may not know. These are the usual ones.
		return []syscall.Signal{syscall.SIGTERM, s.config.StopSignal.Number(), syscall.SIGINT, syscall.SIGQUIT}
	case len(s.config.StopAfter) > 0 || s.config.TermDelay > 0:
		return []syscall.Signal{syscall.SIGTERM}
	}
	return nil
}

func (s *sidecar) onEndSignal(sig syscall.Signal) {
	signalled := time.Now()
	fromKubelet := sig == syscall.SIGTERM || sig == s.config.StopSignal.Number()
	if fromKubelet {
		s.markTerminated()
	}
	othersTold := s.outliveOthers(signalled)

	switch {
	case othersTold || fromKubelet && s.config.ProbeGrace == 0:
		time.Sleep(s.config.TermDelay)
		s.endWithPod(sig, signalled)
	case fromKubelet:
		s.log.Warn().Msg("no other container is stopping, as after a failed probe; stopping the sidecar")
		grace := s.shortestGrace()
		s.child.Stop(supervisor.Plan{Signal: sig, Grace: time.Until(signalled.Add(grace - slack(grace)))})
	default:
		s.child.Forward(sig)
	}
}

// markTerminated also tells the sidecars that outlive this one, as a workload's preStop hook does.
func (s *sidecar) markTerminated() {
	if s.terminated.Swap(true) || s.config.Tombstone == "" {
		return
	}
	if _, err := podstate.Claim(launch.StoppingLock(s.config.Tombstone)); err != nil {
		s.log.Error().Err(err).Msg("cannot ask the other sidecars to wait for this one")
	}
}

func (s *sidecar) endWithPod(sig syscall.Signal, signalled time.Time) {
	if s.config.TermGrace == 0 {
		s.child.Forward(sig)
		return
	}
	lead := slack(s.config.TermGrace)
	if s.config.CarriesTraffic {
		lead /= 2 // a proxy waits for the other sidecars, and needs a moment after they are killed
	}
	// If no time is left and we are still here, the deletion gave more grace than the spec does.
	left := max(0, time.Until(signalled.Add(s.config.TermGrace-lead)))
	plan := supervisor.Plan{AskToQuit: s.askToQuit, Signal: sig, Grace: cmp.Or(left, s.config.Grace)}
	if s.config.CarriesTraffic {
		plan.Grace = min(plan.Grace, s.config.Grace) // nothing is left that could use it
	}
	s.log.Info().Stringer("grace", plan.Grace.Round(time.Millisecond)).Msg("the pod is ending; stopping the sidecar")
	s.child.Stop(plan)
}

// PodDeleted is the gRPC call.
func (s *sidecar) PodDeleted() {
	select {
	case s.deletion <- struct{}{}:
	default:
	}
}

// podIsDeleted tells a deleted pod, which an exit code would only fail, from a dead sandbox, which needs one for a restart.
func (s *sidecar) podIsDeleted() bool {
	select {
	case <-s.deletion:
		return true
	case <-time.After(deletionLag):
		return false
	}
}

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
