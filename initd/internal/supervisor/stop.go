package supervisor

import (
	"cmp"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// killPatience bounds the wait for a process that SIGKILL cannot end, such as one stuck on a mount.
const killPatience = 2 * time.Second

type stopRequest struct {
	grace     time.Duration
	askToQuit func() bool
	first     chan bool
}

// stop is the progress of a requested stop.
type stop struct {
	groupTold bool
	told      map[int]bool
	killing   bool
}

// Stop begins to stop the child and reports whether this call began it. It tries askToQuit, which
// may be nil, and falls back on SIGTERM. After grace it kills every descendant.
func (s *Supervisor) Stop(grace time.Duration, askToQuit func() bool) (first bool) {
	request := stopRequest{grace: grace, askToQuit: askToQuit, first: make(chan bool, 1)}
	select {
	case s.requests <- request:
		return <-request.first
	case <-s.done:
		return false
	}
}

func (s *Supervisor) beginStop(request stopRequest) (first bool) {
	if s.stop != nil {
		return false
	}
	// A child that has crashed already keeps its code, even if its SIGCHLD is still queued.
	s.expired = s.reap()
	s.stop = &stop{told: map[int]bool{}}
	s.pressOrphans()
	go func() {
		if request.askToQuit == nil || !request.askToQuit() {
			s.inLoop(s.terminate)
		}
	}()
	s.after(request.grace, s.kill)
	return true
}

func (s *Supervisor) terminate() {
	if !s.childExited {
		s.stop.groupTold = s.options.Group
		s.send(s.stopSignal())
	}
}

// stopSignal follows a rewrite of SIGTERM, but not a drop: a stop has to be heard.
func (s *Supervisor) stopSignal() syscall.Signal {
	return cmp.Or(s.options.Rewrite[unix.SIGTERM], unix.SIGTERM)
}

func (s *Supervisor) kill() {
	s.stop.killing = true
	if !s.childExited {
		signalAll([]int{-s.pid, s.pid}, unix.SIGKILL)
	}
	s.pressOrphans()
	s.after(killPatience, s.expire)
}

// pressOrphans passes a stop on to the processes that the child left behind, such as the program
// that a shell was running. Only direct children are safe to signal, but each one that dies hands
// us its own, so the stop reaches every descendant.
func (s *Supervisor) pressOrphans() {
	switch {
	case s.stop == nil:
	case s.stop.killing:
		signalAll(children(), unix.SIGKILL)
	case s.childExited:
		for _, pid := range children() {
			// Many programs take a second signal to mean "skip the clean-up".
			if group, _ := unix.Getpgid(pid); s.stop.told[pid] || s.stop.groupTold && group == s.pid {
				continue
			}
			s.stop.told[pid] = true
			_ = unix.Kill(pid, s.stopSignal())
		}
	}
}
