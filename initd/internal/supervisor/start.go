package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

// New prepares to run command. Call Start, and then Wait.
func New(command []string, options Options) *Supervisor {
	return &Supervisor{
		options:      options,
		command:      command,
		requests:     make(chan stopRequest),
		deferred:     make(chan func()),
		done:         make(chan struct{}),
		signalLog:    options.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		intercepting: map[syscall.Signal]bool{},
		withheld:     map[syscall.Signal]bool{},
		helpers:      map[int]*helper{},
	}
}

// Start runs the child, in a process group of its own. With Options.Restart it tries again if it cannot.
func (s *Supervisor) Start() error {
	adoptOrphans()
	s.signals, s.terminal = subscribe(), findTerminal()
	reserveThreads()
	err := s.startChild()
	if hopeless := s.options.NeedsCommand && isLookupError(err); err != nil && s.options.Restart && !hopeless {
		s.onFailedStart(err)
		return nil
	}
	return err
}

func (s *Supervisor) startChild() error {
	s.restart.startedAt = time.Now()
	pid, err := s.fork()
	if err != nil {
		s.terminal.reclaim()
		if s.options.StartAdvice != "" {
			err = fmt.Errorf("%w; %s", err, s.options.StartAdvice)
		}
		return fmt.Errorf("cannot run %q: %w", s.command[0], err)
	}
	s.pid, s.childExited = pid, false
	s.history.update(func(h *History) { h.PID = pid })
	return nil
}

func (s *Supervisor) fork() (pid int, err error) {
	// Once the child has the terminal, touching it would stop us, unless we ignore these two.
	// The child would inherit that, so we only catch them for the time of the fork.
	signal.Notify(s.signals.discarded, unix.SIGTTIN, unix.SIGTTOU)
	defer signal.Ignore(unix.SIGTTIN, unix.SIGTTOU)

	path, err := lookPath(s.command[0])
	if err != nil {
		return 0, err
	}
	// The child inherits the signal mask of the thread that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	unblockSignals()
	return syscall.ForkExec(path, s.command, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: s.terminal.held, Ctty: s.terminal.fd},
	})
}

// Exec replaces this process with command. It returns only if it fails.
func Exec(command []string) error {
	path, err := lookPath(command[0])
	if err == nil {
		err = syscall.Exec(path, command, os.Environ())
	}
	return fmt.Errorf("cannot run %q: %w", command[0], err)
}

// The exit codes of a container whose command does not start.
const (
	// runtimeFoundNothing is for a program that is missing, or not executable.
	runtimeFoundNothing = 128
	// runtimeCannotExec is for one that the kernel refuses, such as a script whose interpreter is missing.
	runtimeCannotExec = 1
)

// ReportStartError returns the exit code for an error from Start or Exec. That is a shell's, unless there is
// a file for the container's termination message. Then it reports the error as the container runtime would.
func ReportStartError(err error, messageFile string) (exitCode int) {
	switch {
	case messageFile == "":
		return shellExitCode(err)
	case !isLookupError(err):
		return runtimeCannotExec
	}
	_ = os.WriteFile(messageFile, []byte("initd: "+err.Error()), 0o644) // stderr gets it in any case
	return runtimeFoundNothing
}

func shellExitCode(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// lookupError leaves out the program's name, which the caller adds.
type lookupError struct{ cause error }

func (e lookupError) Error() string { return e.cause.Error() }
func (e lookupError) Unwrap() error { return e.cause }

func isLookupError(err error) bool { return errors.As(err, new(lookupError)) }

func lookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) { // whoever put "." on PATH meant it
		return "", lookupError{errors.Unwrap(err)}
	}
	return path, nil
}

// terminal is the controlling terminal, which the child borrows so that it can read from it and
// receive Ctrl-C.
type terminal struct {
	fd   int
	held bool
}

// findTerminal ignores a terminal of which we are not the foreground: it is not ours to lend.
func findTerminal() terminal {
	for fd := range 3 {
		if group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil && group == unix.Getpgrp() {
			return terminal{fd: fd, held: true}
		}
	}
	return terminal{}
}

func (t terminal) reclaim() {
	if t.held {
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, unix.Getpgrp())
	}
}

// spareThreads covers the system calls that can block at one time: a log line, a file, a fork and the poller.
const spareThreads = 5

// reserveThreads starts now the threads that we may need later. The Go runtime dies if it cannot start
// one, and by then the pod may be at its limit of processes. It never ends a thread that is idle.
func reserveThreads() {
	var started, finished sync.WaitGroup
	release := make(chan struct{})
	for range spareThreads {
		started.Add(1)
		finished.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			<-release
		})
	}
	started.Wait()
	close(release)
	finished.Wait()
}
