// Package supervisor runs one child as an init does: it forwards signals, reaps orphans, and
// reports how the child ended. On request it stops the child.
package supervisor

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Options adjust how the child is treated. The zero value is a plain init.
type Options struct {
	// Group sends signals to the child's process group, not only to the child.
	Group bool
	// Rewrite replaces a signal with another, or with 0 to drop it.
	Rewrite map[syscall.Signal]syscall.Signal
	// SuccessCodes are the child's exit codes that become 0.
	SuccessCodes []int
	// Drain bounds the wait for descendants that outlive the child.
	Drain time.Duration
	// BeforeTerm, if set, holds a SIGTERM back until it returns.
	BeforeTerm func()
}

// Outcome is how the child ended.
type Outcome struct {
	// Code is what the supervising process should exit with.
	Code int
	// Interrupted is set if a signal came from outside while the child ran.
	Interrupted bool
}

// Supervisor owns every child of this process. Nothing else may call wait.
type Supervisor struct {
	options  Options
	pid      int
	signals  inbox
	terminal terminal
	requests chan stopRequest
	deferred chan func()
	done     chan struct{}

	// The rest belongs to the goroutine in Wait.
	outcome     Outcome
	childExited bool
	holdingTerm bool
	expired     bool
	stop        *stop
	helpers     map[int]*helper
}

// PID returns the child's process ID.
func (s *Supervisor) PID() int { return s.pid }

// Wait supervises until the child, and any descendants worth waiting for, are gone.
func (s *Supervisor) Wait() Outcome {
	defer close(s.done)
	defer s.terminal.reclaim()
	for !s.expired {
		select {
		case <-s.signals.child:
			if alone := s.reap(); s.childExited && (alone || s.stop == nil && s.options.Drain == 0) {
				return s.outcome
			}
			s.pressOrphans()
		case <-s.signals.term:
			s.onTerm()
		case sig := <-s.signals.other:
			s.outcome.Interrupted = true
			s.forward(sig.(syscall.Signal))
		case request := <-s.requests:
			request.first <- s.beginStop(request)
		case step := <-s.deferred:
			step()
		}
	}
	return s.outcome
}

// reap collects every dead child, since SIGCHLDs merge, and reports whether none is left.
func (s *Supervisor) reap() (alone bool) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return true
		case pid == 0:
			return false
		case pid == s.pid && !s.childExited:
			s.onChildExit(status)
		case s.helpers[pid] != nil:
			s.onHelperExit(s.helpers[pid], status)
		}
	}
}

func (s *Supervisor) onChildExit(status unix.WaitStatus) {
	s.childExited = true
	if s.stop != nil {
		return // a requested stop ends with 0, whatever the child says
	}
	if code := exitCodeOf(status); !slices.Contains(s.options.SuccessCodes, code) {
		s.outcome.Code = code
	}
	if s.options.Drain > 0 {
		s.after(s.options.Drain, s.expire)
	}
}

func exitCodeOf(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func (s *Supervisor) onTerm() {
	s.outcome.Interrupted = true
	switch {
	case s.options.BeforeTerm == nil:
		s.forward(unix.SIGTERM)
	case !s.holdingTerm:
		s.holdingTerm = true
		go func() {
			s.options.BeforeTerm()
			s.inLoop(func() {
				s.holdingTerm = false
				s.forward(unix.SIGTERM)
			})
		}()
	}
}

func (s *Supervisor) forward(sig syscall.Signal) {
	if replacement, ok := s.options.Rewrite[sig]; ok {
		sig = replacement
	}
	if sig != 0 {
		s.send(sig)
	}
}

// send never names a reaped process, whose ID may have a new owner.
func (s *Supervisor) send(sig syscall.Signal) {
	switch {
	case s.childExited:
		signalAll(children(), sig)
	case s.options.Group && unix.Kill(-s.pid, sig) == nil:
	default:
		_ = unix.Kill(s.pid, sig)
	}
}

func (s *Supervisor) expire() { s.expired = true }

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

func signalAll(pids []int, sig syscall.Signal) {
	for _, pid := range pids {
		_ = unix.Kill(pid, sig)
	}
}
