// Package sidecar is initd's main command. It runs the sidecar, and leads the three triggers to
// one stop path.
package sidecar

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/hold"
	"github.com/lastcall/lastcall/initd/internal/identity"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/initd/internal/server"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/initd/internal/tombstone"
	"github.com/lastcall/lastcall/initd/internal/triggers"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/proto/names"
	"github.com/lastcall/lastcall/proto/token"
)

type sidecar struct {
	config   launch.Sidecar
	child    *supervisor.Supervisor
	log      zerolog.Logger
	stopping atomic.Bool
}

// Run returns initd's exit code. Once the child has started, no fault of ours is an error.
func Run(args []string, log zerolog.Logger) (int, error) {
	c, problems, err := launch.ParseSidecar(args, os.Getenv)
	if err != nil {
		return 2, err
	}
	s := &sidecar{config: c, log: log}
	options := supervisor.Options{Group: c.SignalGroup, Rewrite: c.Rewrites, SuccessCodes: c.SuccessCodes, Drain: c.Drain}
	if c.TermDelay > 0 || len(c.StopAfter) > 0 {
		options.BeforeTerm = s.holdTerm
	}
	plot := tombstone.Reserve(c.Tombstone, log)
	ready := hold.NewReadyFile(c.Readiness, log)
	if code := hold.Wait(c.Hold); code != 0 {
		return code, nil
	}
	if s.child, err = supervisor.Start(c.Command, options); err != nil {
		ready.Close(supervisor.ExitCode(err), false)
		plot.Leave(supervisor.ExitCode(err))
		return supervisor.ExitCode(err), err
	}
	for _, problem := range problems {
		log.Error().Err(problem).Msg("ignoring a bad variable")
	}

	access := s.access()
	endpoint := s.serve(access)
	go ready.CreateWhenReady(s.child.Run)
	go s.stopOnToken(access)
	go s.stopOnTombstones()

	outcome := s.child.Wait()
	ready.Close(outcome.Code, outcome.Interrupted)
	if !outcome.Interrupted {
		plot.Leave(outcome.Code)
	}
	endpoint.Close()
	return outcome.Code, nil
}

// Stop is the one stop path.
func (s *sidecar) Stop(reason string, grace *time.Duration) (first bool) {
	if grace == nil {
		grace = &s.config.Grace
	}
	// Logged first, because initd may be gone very soon after.
	if !s.stopping.Swap(true) {
		s.log.Info().Str("reason", reason).Stringer("grace", grace).Msg("stopping the sidecar")
	}
	return s.child.Stop(*grace, s.askToQuit)
}

func (s *sidecar) Stopping() bool       { return s.stopping.Load() }
func (s *sidecar) PID() int             { return s.child.PID() }
func (s *sidecar) CarriesTraffic() bool { return s.config.CarriesTraffic }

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

// holdTerm keeps the sidecar up while the workload of a deleted pod shuts down. The kubelet's
// SIGKILL bounds the wait.
func (s *sidecar) holdTerm() {
	for _, dependent := range s.config.StopAfter {
		tombstone.AwaitExit(filepath.Join(filepath.Dir(s.config.Tombstone), dependent.Name))
	}
	time.Sleep(s.config.TermDelay)
}

func (s *sidecar) access() server.Access {
	keys, err := token.ParseKeys(s.config.PublicKeys)
	if err != nil {
		s.log.Error().Err(err).Msg("ignoring a bad key in --public-keys")
	}
	if identity.OnHostNetwork() {
		// Loopback is shared with the whole node: neither callers nor quit URLs are surely ours.
		s.config.TrustLoopback, s.config.QuitURL = false, ""
	}
	self := identity.Complete(token.Target{PodUID: s.config.PodUID, Container: s.config.Container})
	return server.Access{Self: self, Keys: keys, TrustLoopback: s.config.TrustLoopback}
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
	s.Stop("token in "+names.Stop, grace)
}

func (s *sidecar) stopOnTombstones() {
	if len(s.config.StopAfter) == 0 {
		return
	}
	ending := triggers.AwaitTombstones(filepath.Dir(s.config.Tombstone), s.config.StopAfter, s.log)
	if ending.Failed && s.config.KeepOnFailure {
		return
	}
	time.Sleep(min(s.config.Linger, time.Until(ending.At.Add(s.config.Linger))))
	s.Stop("the workload left its tombstones", nil)
}
