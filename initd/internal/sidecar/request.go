package sidecar

import (
	"context"
	"os"
	"time"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/initd/internal/server"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/initd/internal/triggers"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/proto/names"
)

// trigger is one of the three ways to request a stop.
type trigger uint8

const (
	byCall trigger = iota
	byToken
	byTombstones
)

// Stop is the gRPC call.
func (s *sidecar) Stop(reason string, grace *time.Duration, delay time.Duration) (first bool) {
	return s.requestStop(byCall, reason, grace, delay)
}

func (s *sidecar) stopOnToken(access server.Access) {
	if len(access.Keys) == 0 {
		return // no token could count, so spare the node an inotify instance
	}
	path := s.config.AnnotationsFile
	if path == "" {
		path = launch.IstioAnnotations
		if _, err := os.Stat(path); err != nil {
			return
		}
	}
	grace := triggers.AwaitToken(path, access.Self, access.Keys, s.log)
	s.requestStop(byToken, "token in "+names.Stop, grace, 0)
}

func (s *sidecar) stopOnTombstones() {
	if len(s.config.StopAfter) == 0 {
		return
	}
	var ending podstate.Ending
	triggers.Until(s.pod.Dir(), s.log, func() (ended bool) {
		ending, ended = podstate.EndingOf(s.config.StopAfter, s.pod.Read)
		return ended
	})
	if ending.Failed && s.config.KeepOnFailure {
		return
	}
	time.Sleep(min(s.config.Linger, time.Until(ending.At.Add(s.config.Linger))))
	s.requestStop(byTombstones, "the workload left its tombstones", nil, 0)
}

// requestStop uses our own grace if grace is nil.
func (s *sidecar) requestStop(by trigger, reason string, grace *time.Duration, delay time.Duration) (first bool) {
	plan := supervisor.Plan{AskToQuit: s.askToQuit, Grace: s.config.Grace}
	if grace != nil {
		plan.Grace = *grace
	}
	// If the kubelet is ending the container, it has run the hook already.
	hooked := !s.config.PreStop.IsZero() && !s.terminated.Load()
	if hooked || delay > 0 {
		plan.PreStop = func(ctx context.Context) {
			time.Sleep(delay)
			if hooked {
				s.runPreStop(ctx)
			}
		}
	}
	// Logged first, because initd may be gone very soon after.
	if s.requested.CompareAndSwap(nil, &by) {
		s.log.Info().Str("reason", reason).Stringer("grace", plan.Grace).Msg("stopping the sidecar")
	}
	return s.child.Stop(plan)
}

func (s *sidecar) runPreStop(ctx context.Context) {
	if err := probe.RunHook(ctx, s.config.PreStop, s.child.Run); err != nil {
		s.log.Warn().Err(err).Msg("the preStop hook failed; stopping the sidecar all the same")
	}
}

func (s *sidecar) askToQuit() bool {
	if s.config.QuitURL == "" {
		return false
	}
	err := probe.Quit(s.config.QuitURL)
	if err != nil {
		s.log.Warn().Err(err).Str("url", s.config.QuitURL).Msg("the quit URL failed; using a signal")
	}
	return err == nil
}
