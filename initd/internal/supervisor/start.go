package supervisor

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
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
