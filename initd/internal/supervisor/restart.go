package supervisor

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The backoff is far shorter than the kubelet's, because the workload may have no network meanwhile.
const (
	firstBackoff   = 100 * time.Millisecond
	longestBackoff = 10 * time.Second
	// steadyRun is how long a child must run for the backoff to start again from the first.
	steadyRun = time.Minute
	// backoffAfterZero gives a stop time to arrive, in case a workload that was ending had told the child to quit.
	backoffAfterZero = 3 * time.Second

	leftoverPollInterval = 10 * time.Millisecond
)

type restartState struct {
	// pending is set from a failure until the next start.
	pending   bool
	startedAt time.Time
	backoff   time.Duration
}

func nextBackoff(last, ranFor time.Duration) time.Duration {
	if last == 0 || ranFor >= steadyRun {
		return firstBackoff
	}
	return min(2*last, longestBackoff)
}

func (s *Supervisor) scheduleRestart(code int) {
	s.restart.pending = true
	s.restart.backoff = nextBackoff(s.restart.backoff, time.Since(s.restart.startedAt))
	what := "failed"
	if code == 0 {
		what, s.restart.backoff = "ended unasked", max(s.restart.backoff, backoffAfterZero)
	}
	s.history.update(func(h *History) { h.Restarting = true })
	s.options.Log.Warn().Int("code", code).Stringer("after", s.restart.backoff).Msgf("the sidecar %s; restarting it", what)
	if s.options.OnCrash != nil {
		go s.options.OnCrash()
	}
	giveUp := time.Now().Add(s.restart.backoff + killTimeout)
	s.after(s.restart.backoff, func() { s.restartOnceClear(code, giveUp) })
}

// restartOnceClear waits for what the last run left behind, which could still hold its ports and locks.
func (s *Supervisor) restartOnceClear(crashCode int, giveUp time.Time) {
	if !s.restart.pending {
		return
	}
	if leftovers := s.leftovers(); len(leftovers) > 0 && time.Now().Before(giveUp) {
		s.signalAll(leftovers, unix.SIGKILL)
		s.after(leftoverPollInterval, func() { s.restartOnceClear(crashCode, giveUp) })
		return
	}
	s.cancelRestart()
	s.history.update(func(h *History) { h.Restarts, h.LastCrash = h.Restarts+1, crashCode })
	if err := s.startChild(); err != nil {
		s.onFailedStart(err)
	}
}

func (s *Supervisor) onFailedStart(err error) {
	s.options.Log.Error().Err(err).Msg("cannot start the sidecar")
	s.onChildExit(shellExitCode(err))
	s.finished = !s.restart.pending // no SIGCHLD will come
}

func (s *Supervisor) cancelRestart() {
	s.restart.pending = false
	s.history.update(func(h *History) { h.Restarting = false })
}

// leftovers lists only direct children, but each one that dies hands us its own.
func (s *Supervisor) leftovers() []int {
	return slices.DeleteFunc(children(), func(pid int) bool { return s.helpers[pid] != nil })
}
