package supervisor

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/internal/launch"
)

const (
	// forever is how long after SIGTERM or the stop signal an exit is no crash. The kubelet follows them with SIGKILL.
	forever = 100 * 365 * 24 * time.Hour
	// briefly is for SIGINT and SIGQUIT. Either may be an image's stop signal, or only ask for a stack dump.
	briefly = 30 * time.Second

	handlerPollInterval = 50 * time.Millisecond
)

// signalChannels has a channel apiece for the two signals that must not be lost, because os/signal drops
// what a full channel cannot take.
type signalChannels struct {
	child, term, other, discarded chan os.Signal
}

// subscribe comes before the fork, or a signal that is sent as soon as the child shows would be lost.
func subscribe() signalChannels {
	in := signalChannels{
		child:     make(chan os.Signal, 1),
		term:      make(chan os.Signal, 1),
		other:     make(chan os.Signal, 256),
		discarded: make(chan os.Signal, 1),
	}
	signal.Notify(in.child, unix.SIGCHLD)
	signal.Notify(in.term, unix.SIGTERM)
	// SIGPIPE is about our own stderr. It must end neither us nor the child.
	signal.Notify(in.discarded, unix.SIGPIPE)
	for _, sig := range launch.ForwardedSignals() {
		if sig != unix.SIGTERM {
			signal.Notify(in.other, sig)
		}
	}
	return in
}

func (s *Supervisor) onSignal(sig syscall.Signal) {
	s.outcome.Interrupted = true
	if s.stop != nil || !slices.Contains(s.options.Intercepted, sig) {
		s.forward(sig)
		return
	}
	if s.intercepting[sig] {
		return
	}
	s.intercepting[sig] = true
	go func() {
		s.options.OnSignal(sig)
		s.inLoop(func() { delete(s.intercepting, sig) })
	}()
}

// Forward passes on a signal that was intercepted.
func (s *Supervisor) Forward(sig syscall.Signal) { s.inLoop(func() { s.forward(sig) }) }

func (s *Supervisor) forward(received syscall.Signal) {
	sig, rewritten := s.options.Rewrite[received]
	if !rewritten {
		sig = received
	}
	if sig == 0 {
		return
	}
	ends := s.tellsToEnd(received)
	if until := time.Now().Add(ends); until.After(s.toldToEndUntil) {
		s.toldToEndUntil = until
	}
	switch {
	case !s.restart.pending && ends > 0:
		s.sendToEnd(sig)
	case !s.restart.pending:
		s.send(sig)
	case ends > 0:
		s.outcome.Code, s.outcome.Terminated = *s.History().ExitCode, true
		s.finish()
	}
}

// tellsToEnd returns for how long after sig an exit is no crash.
func (s *Supervisor) tellsToEnd(sig syscall.Signal) time.Duration {
	switch sig {
	case unix.SIGTERM, s.options.StopSignal:
		return forever
	case unix.SIGINT, unix.SIGQUIT:
		return briefly
	}
	return 0
}

// sendToEnd withholds sig for as long as the child has no handler for it. The kernel drops such a signal to a
// PID 1, and a script that finishes by itself after the work relies on that.
func (s *Supervisor) sendToEnd(sig syscall.Signal) {
	switch {
	case s.withheld[sig]:
	case s.options.Shield && !s.childExited && isShielded(s.pid, sig):
		s.withheld[sig] = true
		s.signalLog.Info().Str("signal", unix.SignalName(sig)).Msg("the program has no handler for this signal, so it may use its grace")
		s.sendOnceHandled(s.pid, sig)
	default:
		s.send(sig)
	}
}

func (s *Supervisor) sendOnceHandled(pid int, sig syscall.Signal) {
	s.after(handlerPollInterval, func() {
		stands := s.pid == pid && !s.childExited && (s.stop != nil || time.Now().Before(s.toldToEndUntil))
		if stands && isShielded(pid, sig) {
			s.sendOnceHandled(pid, sig)
			return
		}
		delete(s.withheld, sig)
		if stands {
			s.send(sig)
		}
	})
}

// send never names a reaped process, whose ID may have a new owner.
func (s *Supervisor) send(sig syscall.Signal) {
	if s.childExited {
		s.signalAll(children(), sig)
		return
	}
	// If the child has left its group, it is signalled alone.
	if s.options.Group && s.signal(-s.pid, sig) {
		return
	}
	s.signal(s.pid, sig)
}

func (s *Supervisor) signalAll(pids []int, sig syscall.Signal) {
	for _, pid := range pids {
		s.signal(pid, sig)
	}
}

// signal takes a process, or the negative of a group.
func (s *Supervisor) signal(pid int, sig syscall.Signal) (sent bool) {
	err := unix.Kill(pid, sig)
	if errors.Is(err, unix.EPERM) {
		err = killAsOwner(pid, sig)
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		s.signalLog.Error().Err(err).Int("pid", pid).Str("signal", unix.SignalName(sig)).
			Msg("cannot signal the sidecar; if it changes its user, give the container the capability KILL")
	}
	return err == nil
}
