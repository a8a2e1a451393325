// Package sidecar is initd's main command. It runs the sidecar until a stop is requested, or the
// kubelet ends the container.
package sidecar

import (
	"cmp"
	"os"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/cmdline"
	"github.com/lastcall/lastcall/initd/internal/hold"
	"github.com/lastcall/lastcall/initd/internal/identity"
	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/server"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/token"
)

type sidecar struct {
	config launch.Sidecar
	child  *supervisor.Supervisor
	pod    *podstate.Pod
	gate   *hold.Gate
	log    zerolog.Logger

	// requested is the first stop that was asked for, if any.
	requested atomic.Pointer[request]
	// terminated is set once the kubelet is known to be ending the container.
	terminated atomic.Bool
	// deletion gets a value once the controller has said that the pod is being deleted.
	deletion chan struct{}
}

// Run returns initd's exit code. Once the child has started, no fault of ours is an error.
func Run(args []string, log zerolog.Logger) (int, error) {
	config, problems, err := launch.ParseSidecar(args, os.Getenv)
	if err != nil {
		return 2, err
	}
	cmdline.Hide()
	s := &sidecar{config: config, log: log, gate: hold.NewGate(config.Readiness, log), deletion: make(chan struct{}, 1)}
	life := podstate.BeginLife(config.Tombstone, log)
	s.joinPod()
	s.child = supervisor.New(config.Command, supervisor.Options{
		Log: log, Group: config.SignalGroup, Rewrite: config.Rewrites, StopSignal: config.StopSignal.Number(),
		Shield:       !config.SignalGroup && !config.AlwaysSignal,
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
	switch requested := s.requested.Load(); {
	case requested != nil:
		return cmp.Or(outcome.Code, int(requested.WorkloadExitCode))
	case !outcome.Terminated && !s.terminated.Load():
		return outcome.Code
	case s.config.TermExitCode != nil && (*s.config.TermExitCode == 0 || s.podIsDeleted()):
		return 0
	case s.config.TermExitCode != nil:
		return *s.config.TermExitCode
	}
	// Only the child's own code is left to tell the kubelet, even if it was we who stopped the child.
	if history := s.child.History(); history.Failed {
		return *history.ExitCode
	}
	return outcome.Code
}

func (s *sidecar) History() supervisor.History { return s.child.History() }
func (s *sidecar) CarriesTraffic() bool        { return s.config.CarriesTraffic }
func (s *sidecar) HoldsOthers() bool           { return s.gate.Holds() }

func (s *sidecar) access() server.Access {
	keys, err := token.ParseKeys(s.config.PublicKeys)
	if err != nil {
		s.log.Error().Err(err).Msg("ignoring a bad key in --public-keys")
	}
	if !s.ownsLoopback() {
		// It is shared with the whole node: neither callers nor quit URLs are surely ours.
		s.config.TrustLoopback, s.config.QuitURL = false, ""
	}
	self := identity.Complete(token.Target{PodUID: s.config.PodUID, Container: s.config.Container})
	return server.Access{Self: self, Keys: keys, TrustLoopback: s.config.TrustLoopback}
}

func (s *sidecar) ownsLoopback() bool {
	network := identity.FindNetwork()
	if network != identity.UnknownNetwork {
		return network == identity.OwnNetwork
	}
	if !s.config.OwnNetwork && s.config.TrustLoopback {
		s.log.Warn().Msg("/etc/hosts does not say whether this pod is on the host network, so calls over loopback need a token " +
			"and no quit URL is used; if it is not, set INITD_OWN_NETWORK=true")
	}
	return s.config.OwnNetwork
}

func (s *sidecar) serve(access server.Access) *server.Server {
	ports := names.PortsFrom(s.config.FirstPort)
	if s.config.Port != 0 {
		ports = []int{s.config.Port}
	}
	endpoint := server.New(s, access, s.log)
	if err := endpoint.Listen(s.config.Host, ports); err != nil {
		s.log.Error().Err(err).Msg("cannot listen; the sidecar runs on without a gRPC endpoint")
	}
	return endpoint
}
