// Package supervisor runs one child as an init does: it forwards signals, reaps orphans, and
// reports how the child ended. It can restart a child that fails, and on request it stops the child.
package supervisor

import (
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

// Options adjust how the child is treated. With only Log set, it is a plain init.
type Options struct {
	Log zerolog.Logger
	// Group sends signals to the child's process group, not only to the child.
	Group bool
	// Rewrite replaces a signal with another, or with 0 to drop it.
	Rewrite map[syscall.Signal]syscall.Signal
	// StopSignal asks the child to end. Zero means SIGTERM.
	StopSignal syscall.Signal
	// Shield keeps a signal to end from a child that would not have got it as PID 1.
	Shield bool
	// SuccessCodes are the child's exit codes that become 0.
	SuccessCodes []int
	// Drain bounds the wait for descendants that outlive the child.
	Drain time.Duration

	// StartAdvice follows the error if the child cannot be started.
	StartAdvice string
	// Restart starts a child that fails again. OnCrash, if set, hears of each such failure.
	Restart bool
	OnCrash func()
	// NeedsCommand has Start fail even with Restart, if there is no such program.
	NeedsCommand bool
	// RestartOnZero is for a child that exits 0 even when it has failed.
	RestartOnZero bool

	// Intercepted signals go to OnSignal in place of the child, until a stop begins. It may block.
	Intercepted []syscall.Signal
	OnSignal    func(syscall.Signal)
}

// Outcome is how the child ended.
type Outcome struct {
	// Code is what the supervising process should exit with.
	Code int
	// Interrupted is set if any signal came from outside while the child ran.
	Interrupted bool
	// Terminated is set if the child ended after a forwarded signal that told it to.
	Terminated bool
}

// Supervisor owns every child of this process. Nothing else may call wait.
type Supervisor struct {
	options  Options
	command  []string
	signals  signalChannels
	terminal terminal
	requests chan stopRequest
	deferred chan func()
	done     chan struct{}
	history  guardedHistory
	// signalLog is sampled, because others decide how many signals we fail to pass on.
	signalLog zerolog.Logger

	// The rest belongs to the goroutine in Wait.
	pid         int
	childExited bool
	outcome     Outcome
	finished    bool
	// toldToEndUntil is how long an exit counts as the answer to a forwarded signal.
	toldToEndUntil time.Time
	intercepting   map[syscall.Signal]bool
	withheld       map[syscall.Signal]bool
	restart        restartState
	stop           *stop
	helpers        map[int]*helper
}

// Wait supervises until the child, and any descendants worth waiting for, are gone.
func (s *Supervisor) Wait() Outcome {
	defer close(s.done)
	defer s.terminal.reclaim()
	for !s.finished {
		select {
		case <-s.signals.child:
			s.onChildSignal()
		case <-s.signals.term:
			s.onSignal(unix.SIGTERM)
		case sig := <-s.signals.other:
			s.onSignal(sig.(syscall.Signal))
		case request := <-s.requests:
			request.first <- s.beginStop(request.plan)
		case step := <-s.deferred:
			step()
		}
	}
	return s.outcome
}

func (s *Supervisor) onChildSignal() {
	alone := s.reap()
	switch {
	case s.restart.pending:
		s.signalAll(s.leftovers(), unix.SIGKILL)
	case s.childExited && (alone || s.stop == nil && s.options.Drain == 0):
		s.finish()
	default:
		s.stopOrphans()
	}
}

// reap collects every dead child, since SIGCHLDs merge, and reports whether none is left.
func (s *Supervisor) reap() (alone bool) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return true
		case pid == 0:
			return false
		case pid == s.pid && !s.childExited:
			s.onChildExit(exitCodeOf(status))
		case s.helpers[pid] != nil:
			s.onHelperExit(s.helpers[pid], status)
		}
	}
}

func (s *Supervisor) onChildExit(code int) {
	s.childExited = true
	failed := code != 0 && !slices.Contains(s.options.SuccessCodes, code)
	s.history.update(func(h *History) { h.PID, h.ExitCode, h.Failed = 0, &code, failed })
	if s.stop != nil {
		return // a stop ends with 0, whatever the child says
	}
	s.outcome.Terminated = time.Now().Before(s.toldToEndUntil)
	if (failed || s.options.RestartOnZero) && s.options.Restart && !s.outcome.Terminated {
		s.scheduleRestart(code)
		return
	}
	if failed {
		s.outcome.Code = code
	}
	if s.options.Drain > 0 {
		s.after(s.options.Drain, s.finish)
	}
}

func exitCodeOf(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func (s *Supervisor) finish() { s.finished = true }

// inLoop has the goroutine in Wait run step, which keeps signalling and reaping from racing.
func (s *Supervisor) inLoop(step func()) {
	select {
	case s.deferred <- step:
	case <-s.done:
	}
}

func (s *Supervisor) after(delay time.Duration, step func()) {
	time.AfterFunc(delay, func() { s.inLoop(step) })
}

// History is what has become of the child so far.
type History struct {
	// PID is 0 while the child is not running.
	PID int
	// ExitCode is that of the last run that ended, or nil. Failed is set unless it counts as a success.
	ExitCode *int
	Failed   bool

	// Restarts counts the times that the child was started again. LastCrash is the code that led to the latest.
	Restarts, LastCrash int
	Restarting          bool

	Stopping bool
	// Killed is set once a stop has outlasted its grace.
	Killed bool
}

type guardedHistory struct {
	mu      sync.Mutex
	current History
}

func (g *guardedHistory) update(change func(*History)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.current)
}

// History may be called at any time, also after Wait has returned.
func (s *Supervisor) History() History {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	return s.history.current
}
