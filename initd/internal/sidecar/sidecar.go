// Package sidecar is initd's main command. It runs the sidecar until a stop is requested, or the
// kubelet ends the container.
package sidecar

import (
	"os"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/cmdline"
	"github.com/lastcall/lastcall/initd/internal/hold"
	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/internal/launch"
)

type sidecar struct {
	config launch.Sidecar
	child  *supervisor.Supervisor
	pod    *podstate.Pod
	gate   *hold.Gate
	log    zerolog.Logger

	// requested is what asked for a stop first, if anything has.
	requested atomic.Pointer[trigger]
	// terminated is set once the kubelet is known to be ending the container.
	terminated atomic.Bool
}

// Run returns initd's exit code. Once the child has started, no fault of ours is an error.
func Run(args []string, log zerolog.Logger) (int, error) {
	config, problems, err := launch.ParseSidecar(args, os.Getenv)
	if err != nil {
		return 2, err
	}
	cmdline.Hide()
	s := &sidecar{config: config, log: log, gate: hold.NewGate(config.Readiness, log)}
	life := podstate.BeginLife(config.Tombstone, log)
	s.joinPod()
	s.child = supervisor.New(config.Command, supervisor.Options{
		Log: log, Group: config.SignalGroup, Rewrite: config.Rewrites, StopSignal: config.StopSignal.Number(),
		SuccessCodes: config.SuccessCodes, Drain: config.Drain, StartAdvice: startAdvice(config),
		Restart: config.Restart, RestartOnZero: config.RestartOnZero, OnCrash: func() { s.gate.OpenWhenReady(s.child.Run) },
		NeedsCommand: config.StartErrorFile != "", Intercepted: s.endSignals(), OnSignal: s.onEndSignal,
	})

	if code := hold.Wait(config.Hold); code != 0 {
		return s.exitCode(supervisor.Outcome{Code: code, Terminated: true}), nil
	}
	if err := s.child.Start(); err != nil {
		code := supervisor.ReportStartError(err, config.StartErrorFile)
		s.gate.End(code, false)
		life.End(code)
		return code, err
	}
	for _, problem := range problems {
		log.Error().Err(problem).Msg("ignoring a bad variable")
	}

	access := s.access()
	endpoint := s.serve(access)
	go s.gate.OpenWhenReady(s.child.Run)
	go s.stopOnToken(access)
	go s.stopOnTombstones()

	outcome := s.child.Wait()
	code := s.exitCode(outcome)
	s.gate.End(code, outcome.Interrupted)
	if !outcome.Interrupted {
		life.End(code)
	}
	s.report(code)
	endpoint.Close()
	return code, nil
}

func startAdvice(config launch.Sidecar) string {
	if config.GuessedFrom == "" {
		return ""
	}
	return "Lastcall guessed this entrypoint from the profile " + config.GuessedFrom +
		". Set the container's command, or add the profile that `kubectl lastcall profile IMAGE` prints"
}

// exitCode lets a requested stop win over the kubelet's signal: after it, nothing needs the sidecar back.
func (s *sidecar) exitCode(outcome supervisor.Outcome) int {
	terminated := outcome.Terminated || s.terminated.Load()
	if !terminated || s.requested.Load() != nil {
		return outcome.Code
	}
	if s.config.TermExitCode != nil {
		return *s.config.TermExitCode
	}
	// Only the child's own code is left to tell the kubelet, even if it was we who stopped the child.
	if history := s.child.History(); history.Failed {
		return *history.ExitCode
	}
	return outcome.Code
}
