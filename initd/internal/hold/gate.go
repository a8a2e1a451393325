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

// ReadyFile is the sidecar's side of the hold. With no file in its Readiness it does nothing.
type ReadyFile struct {
	readiness launch.Readiness
	log       zerolog.Logger

	mu      sync.Mutex
	probing bool
	closed  bool
}

// NewReadyFile removes what an earlier run of the sidecar left.
func NewReadyFile(readiness launch.Readiness, log zerolog.Logger) *ReadyFile {
	f := &ReadyFile{readiness: readiness, log: log}
	f.remove()
	return f
}

// CreateWhenReady returns once the probes have passed, or have had their time. Call it again after a
// crash, so that a container that starts meanwhile waits too.
func (f *ReadyFile) CreateWhenReady(run probe.Runner) {
	if f.readiness.File == "" || !f.beginProbing() {
		return
	}
	ctx := context.Background()
	if f.readiness.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.readiness.Timeout)
		defer cancel()
	}
	for _, check := range f.readiness.Probes {
		pause := networkProbePause
		if len(check.Exec) > 0 {
			pause = execProbePause
		}
		if err := probe.Poll(ctx, pause, func() error { return probe.LikeKubelet(ctx, check, run) }); err != nil {
			f.log.Warn().Err(err).Msgf("the sidecar was not ready after %s; the workload starts all the same", f.readiness.Timeout)
			break
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.probing = false
	if !f.closed {
		f.create()
	}
}

func (f *ReadyFile) beginProbing() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.probing || f.closed {
		return false
	}
	f.probing = true
	f.remove()
	return true
}

// Close is for the sidecar's end. One that stays down is not worth waiting for. One that was
// interrupted is either restarted, or its pod is being deleted, and then no workload should start.
func (f *ReadyFile) Close(exitCode int, interrupted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	if interrupted || f.readiness.Restart.Restarts(int32(exitCode)) {
		f.remove()
	} else {
		f.create()
	}
}

func (f *ReadyFile) create() {
	if f.readiness.File == "" {
		return
	}
	if err := podstate.ClaimReady(f.readiness.File); err != nil {
		f.log.Error().Err(err).Msg("cannot say that the sidecar is ready; the workload starts when its hold times out")
	}
}

func (f *ReadyFile) remove() {
	if f.readiness.File != "" {
		podstate.WithdrawReady(f.readiness.File)
	}
}
