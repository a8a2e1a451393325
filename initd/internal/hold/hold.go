// Package hold keeps a container's command from starting until the sidecars that it needs are ready.
//
// Each sidecar's own initd runs that sidecar's probes, because only there can an exec probe run.
// It then claims a ready file, for which the held containers wait.
package hold

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/internal/launch"
)

// Wait returns 0 once the command may start, or else the exit code for the signal that ended the wait.
// It says nothing, because the log is the workload's, and a program may be parsing it.
func Wait(hold launch.Hold) (exitCode int) {
	if mayStart(hold, 0) {
		return 0
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals()...)
	start := time.Now()
	for len(signals) == 0 && !mayStart(hold, time.Since(start)) {
		time.Sleep(podstate.PollInterval)
	}
	// Stop returns only once a signal that is under way has reached the channel, so none is lost.
	signal.Stop(signals)
	if len(signals) == 0 {
		return 0
	}
	return 128 + int((<-signals).(syscall.Signal))
}

// stopSignals are all that the kubelet may send to stop a container: an image chooses its own.
// A terminal sends the three that are left out, and means no harm by them.
func stopSignals() (signals []os.Signal) {
	for _, sig := range launch.ForwardedSignals() {
		if sig != syscall.SIGWINCH && sig != syscall.SIGTSTP && sig != syscall.SIGCONT {
			signals = append(signals, sig)
		}
	}
	return signals
}

func mayStart(hold launch.Hold, waited time.Duration) bool {
	sidecars := make([]podstate.Container, len(hold.Files))
	for i, file := range hold.Files {
		sidecars[i] = podstate.ReadSidecar(file)
	}
	return podstate.MayStart(sidecars, waited, hold.Timeout)
}

const (
	networkProbePause = 50 * time.Millisecond
	// execProbePause is longer, because each attempt takes CPU from a sidecar that is starting.
	execProbePause = 500 * time.Millisecond
)

// exitAfterSIGKILL is the code of a container that dies with no chance to tidy up.
const exitAfterSIGKILL = 137

// Gate is the sidecar's side of the hold. With no file in its Readiness it does nothing.
type Gate struct {
	readiness launch.Readiness
	log       zerolog.Logger

	mu      sync.Mutex
	file    podstate.ReadyFile
	open    bool
	probing bool
	ended   bool
}

// NewGate removes what an earlier run of the sidecar left.
func NewGate(readiness launch.Readiness, log zerolog.Logger) *Gate {
	g := &Gate{readiness: readiness, log: log, file: podstate.ReadyFile{Path: readiness.File}, ended: readiness.File == ""}
	if !g.ended {
		g.file.Withdraw()
	}
	return g
}

// Holds reports whether a container that waits for this sidecar must still wait.
func (g *Gate) Holds() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !g.open && !g.ended
}

// OpenWhenReady returns once the probes have passed, or have had their time. Call it again after a
// crash, so that a container that starts meanwhile waits too.
func (g *Gate) OpenWhenReady(run probe.Runner) {
	if !g.beginProbing() {
		return
	}
	ctx := context.Background()
	if g.readiness.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.readiness.Timeout)
		defer cancel()
	}
	for _, check := range g.readiness.Probes {
		pause := networkProbePause
		if len(check.Exec) > 0 {
			pause = execProbePause
		}
		if err := probe.Poll(ctx, pause, func() error { return probe.LikeKubelet(ctx, check, run) }); err != nil {
			g.log.Warn().Err(err).Msgf("the sidecar was not ready after %s; the workload starts all the same", g.readiness.Timeout)
			break
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.probing, g.open = false, true
	switch {
	case g.ended:
	case g.readiness.Restart.Restarts(exitAfterSIGKILL):
		g.report(g.file.Claim())
	default:
		g.report(g.file.Leave())
	}
}

func (g *Gate) beginProbing() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.probing || g.ended {
		return false
	}
	g.probing, g.open = true, false
	g.file.Withdraw()
	return true
}

// End is for the sidecar's end. One that stays down is not worth waiting for. One that was
// interrupted is either restarted, or its pod is being deleted, and then no workload should start.
func (g *Gate) End(exitCode int, interrupted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.ended:
	case interrupted || g.readiness.Restart.Restarts(int32(exitCode)):
		g.file.Withdraw()
	default:
		g.report(g.file.Leave())
	}
	g.ended = true
}

func (g *Gate) report(err error) {
	if err != nil {
		g.log.Error().Err(err).Msg("cannot say that the sidecar is ready; the workload starts when its hold times out")
	}
}
