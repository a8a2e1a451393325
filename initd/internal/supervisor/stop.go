package supervisor

import (
	"cmp"
	"context"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// killTimeout bounds the wait for a process that SIGKILL cannot end, such as one stuck on a mount.
	killTimeout = 2 * time.Second
	// graceAfterHook is what the kubelet still gives a container whose hook has used up its grace.
	graceAfterHook = 2 * time.Second
)

// Plan is how to stop the child. The steps come in this order, and each but the last may be left out.
type Plan struct {
	// PreStop has until Grace is over.
	PreStop func(context.Context)
	// AskToQuit reports whether the child agreed, in which case it gets no signal.
	AskToQuit func() bool
	// Signal is the child's stop signal if it is zero.
	Signal syscall.Signal
	// Grace is the time until every descendant is killed.
	Grace time.Duration
}

type stopRequest struct {
	plan  Plan
	first chan bool
}

// stop is the progress of a Plan.
type stop struct {
	signal    syscall.Signal
	groupTold bool
	told      map[int]bool
	killing   bool
}

// Stop begins to stop the child, and reports whether this call began it.
func (s *Supervisor) Stop(plan Plan) (first bool) {
	request := stopRequest{plan: plan, first: make(chan bool, 1)}
	select {
	case s.requests <- request:
		return <-request.first
	case <-s.done:
		return false
	}
}

func (s *Supervisor) beginStop(plan Plan) (first bool) {
	if s.stop != nil {
		return false
	}
	// A child that has crashed already keeps its code, even if its SIGCHLD is still queued.
	s.finished = s.reap()
	// A stop follows a rewrite, but not a drop: it has to be heard.
	sig := cmp.Or(plan.Signal, s.options.StopSignal, unix.SIGTERM)
	s.stop = &stop{signal: cmp.Or(s.options.Rewrite[sig], sig), told: map[int]bool{}}
	s.history.update(func(h *History) { h.Stopping = true })

	switch {
	case s.restart.pending:
		s.cancelRestart()
		s.killAll()
	case s.childExited:
		s.stopOrphans()
		s.after(plan.Grace, s.onGraceOver)
	default:
		go s.carryOut(plan)
	}
	return true
}

func (s *Supervisor) carryOut(plan Plan) {
	grace := plan.Grace
	if plan.PreStop != nil && grace > 0 {
		deadline := time.Now().Add(grace)
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		plan.PreStop(ctx)
		cancel()
		grace = max(time.Until(deadline), min(grace, graceAfterHook))
	}
	s.after(grace, s.onGraceOver)
	if plan.AskToQuit == nil || !plan.AskToQuit() {
		s.inLoop(s.sendStopSignal)
	}
}

func (s *Supervisor) sendStopSignal() {
	if !s.childExited {
		s.stop.groupTold = s.options.Group
		s.sendToEnd(s.stop.signal)
	}
}

func (s *Supervisor) onGraceOver() {
	s.history.update(func(h *History) { h.Killed = true })
	s.options.Log.Warn().Msg("the grace is over; killing the sidecar")
	s.killAll()
}

func (s *Supervisor) killAll() {
	s.stop.killing = true
	if !s.childExited {
		s.signalAll([]int{-s.pid, s.pid}, unix.SIGKILL)
	}
	s.stopOrphans()
	s.after(killTimeout, s.finish)
}

// stopOrphans passes a stop on to the processes that the child left behind, such as the program
// that a shell was running. Only direct children are safe to signal, but each one that dies hands
// us its own, so the stop reaches every descendant.
func (s *Supervisor) stopOrphans() {
	if s.stop == nil {
		return
	}
	if s.stop.killing {
		s.signalAll(children(), unix.SIGKILL)
		return
	}
	if !s.childExited {
		return
	}
	for _, pid := range children() {
		// Many programs take a second signal to mean "skip the clean-up".
		group, _ := unix.Getpgid(pid)
		if s.stop.told[pid] || s.stop.groupTold && group == s.pid {
			continue
		}
		s.stop.told[pid] = true
		s.signal(pid, s.stop.signal)
	}
}
