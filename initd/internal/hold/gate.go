package hold

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/internal/launch"
)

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
