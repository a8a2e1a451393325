// Package sidecar is initd's main command. It runs the sidecar, and leads the three triggers to
// one stop path.
package sidecar

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/identity"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/initd/internal/server"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/initd/internal/tombstone"
	"github.com/lastcall/lastcall/initd/internal/triggers"
	"github.com/lastcall/lastcall/proto/names"
	"github.com/lastcall/lastcall/proto/token"
)

type sidecar struct {
	*config
	child    *supervisor.Supervisor
	log      zerolog.Logger
	stopping atomic.Bool
}

// Run returns initd's exit code. Once the child has started, no fault of ours is an error.
func Run(args []string, log zerolog.Logger) (int, error) {
	c, problems, err := parse(args)
	if err != nil {
		return 2, err
	}
	s := &sidecar{config: c, log: log}
	if c.termDelay > 0 || len(c.dependents) > 0 {
		c.init.BeforeTerm = s.holdTerm
	}
	plot := tombstone.Reserve(c.tombstone, log)
	if s.child, err = supervisor.Start(c.command, c.init); err != nil {
		plot.Leave(supervisor.ExitCode(err))
		return supervisor.ExitCode(err), err
	}
	for _, problem := range problems {
		log.Error().Err(problem).Msg("ignoring a bad variable")
	}

	access := s.access()
	endpoint := s.serve(access)
	go s.stopOnToken(access)
	go s.stopOnTombstones()

	outcome := s.child.Wait()
	if !outcome.Interrupted {
		plot.Leave(outcome.Code)
	}
	endpoint.Close()
	return outcome.Code, nil
}

// Stop is the one stop path.
func (s *sidecar) Stop(reason string, grace *time.Duration) (first bool) {
	if grace == nil {
		grace = &s.grace
	}
	// Logged first, because initd may be gone very soon after.
	if !s.stopping.Swap(true) {
		s.log.Info().Str("reason", reason).Stringer("grace", grace).Msg("stopping the sidecar")
	}
	return s.child.Stop(*grace, s.askToQuit)
}

func (s *sidecar) Stopping() bool       { return s.stopping.Load() }
func (s *sidecar) PID() int             { return s.child.PID() }
func (s *sidecar) CarriesTraffic() bool { return s.carriesTraffic }

func (s *sidecar) askToQuit() bool {
	if s.quitURL == "" {
		return false
	}
	err := probe.Quit(s.quitURL)
	if err != nil {
		s.log.Warn().Err(err).Str("url", s.quitURL).Msg("the quit URL failed; using a signal")
	}
	return err == nil
}

// holdTerm keeps the sidecar up while the workload of a deleted pod shuts down. The kubelet's
// SIGKILL bounds the wait.
func (s *sidecar) holdTerm() {
	for _, dependent := range s.dependents {
		tombstone.AwaitExit(filepath.Join(filepath.Dir(s.tombstone), dependent.Name))
	}
	time.Sleep(s.termDelay)
}

func (s *sidecar) access() server.Access {
	keys, err := token.ParseKeys(s.publicKeys)
	if err != nil {
		s.log.Error().Err(err).Msg("ignoring a bad key in --public-keys")
	}
	if identity.OnHostNetwork() {
		// Loopback is shared with the whole node: neither callers nor quit URLs are surely ours.
		s.trustLoopback, s.quitURL = false, ""
	}
	return server.Access{Self: identity.Complete(s.self), Keys: keys, TrustLoopback: s.trustLoopback}
}

func (s *sidecar) serve(access server.Access) *server.Server {
	ports := names.Ports()
	if s.port != 0 {
		ports = []int{s.port}
	}
	endpoint := server.New(s, access, s.log)
	if err := endpoint.Listen(s.host, ports); err != nil {
		s.log.Error().Err(err).Msg("cannot listen; the sidecar runs on without a gRPC endpoint")
	}
	return endpoint
}

func (s *sidecar) stopOnToken(access server.Access) {
	if len(access.Keys) == 0 {
		return // no token could count, so spare the node an inotify instance
	}
	path := s.annotationsFile
	if path == "" {
		path = istioAnnotations
		if _, err := os.Stat(path); err != nil {
			return
		}
	}
	grace := triggers.AwaitToken(path, access.Self, access.Keys, s.log)
	s.Stop("token in "+names.Stop, grace)
}

func (s *sidecar) stopOnTombstones() {
	if len(s.dependents) == 0 {
		return
	}
	ending := triggers.AwaitTombstones(filepath.Dir(s.tombstone), s.dependents, s.log)
	if ending.Failed && s.keepOnFailure {
		return
	}
	time.Sleep(min(s.linger, time.Until(ending.At.Add(s.linger))))
	s.Stop("the workload left its tombstones", nil)
}
