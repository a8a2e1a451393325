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
	"github.com/lastcall/lastcall/internal/names"
)

// trigger is one of the three ways to request a stop.
type trigger uint8

const (
	byCall trigger = iota
	byToken
	byTombstones
)

// request is a stop that was asked for.
type request struct {
	server.Request
	by trigger
}

// Stop is the gRPC call.
func (s *sidecar) Stop(r server.Request) (first bool) { return s.requestStop(byCall, r) }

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
	grace, code := triggers.AwaitToken(path, access.Self, access.Keys, s.log)
	s.requestStop(byToken, server.Request{Reason: "token in " + names.Stop, Grace: grace, WorkloadExitCode: code})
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
	if ending.Code != 0 && s.config.KeepOnFailure {
		return
	}
	time.Sleep(min(s.config.Linger, time.Until(ending.At.Add(s.config.Linger))))
	r := server.Request{Reason: "the workload left its tombstones"}
	if s.config.PassOnFailure {
		r.WorkloadExitCode = uint8(ending.Code)
	}
	s.requestStop(byTombstones, r)
}

func (s *sidecar) requestStop(by trigger, r server.Request) (first bool) {
	plan := supervisor.Plan{AskToQuit: s.askToQuit, Grace: s.config.Grace}
	if r.Grace != nil {
		plan.Grace = *r.Grace
	}
	// If the kubelet is ending the container, it has run the hook already.
	hooked := !s.config.PreStop.IsZero() && !s.terminated.Load()
	if hooked || r.Delay > 0 {
		plan.PreStop = func(ctx context.Context) {
			time.Sleep(r.Delay)
			if hooked {
				s.runPreStop(ctx)
			}
		}
	}
	// Logged first, because initd may be gone very soon after.
	if s.requested.CompareAndSwap(nil, &request{r, by}) {
		s.log.Info().Str("reason", r.Reason).Stringer("grace", plan.Grace).Msg("stopping the sidecar")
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
