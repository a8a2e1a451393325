package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Start runs command as a child, in a process group of its own. Call Wait next.
func Start(command []string, options Options) (*Supervisor, error) {
	path, err := lookPath(command[0])
	if err != nil {
		return nil, fmt.Errorf("cannot run %q: %w", command[0], err)
	}
	adoptOrphans()
	s := &Supervisor{
		options:  options,
		signals:  subscribe(), // before the fork, or an instant exit would go unnoticed
		terminal: findTerminal(),
		requests: make(chan stopRequest),
		deferred: make(chan func()),
		done:     make(chan struct{}),
		helpers:  map[int]*helper{},
	}

	// The child inherits the signal mask of the thread that forks.
	runtime.LockOSThread()
	unblockSignals()
	s.pid, err = syscall.ForkExec(path, command, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: s.terminal.held, Ctty: s.terminal.fd},
	})
	runtime.UnlockOSThread()
	// We are in the background now, where touching the terminal would stop us. This comes after
	// the fork because ignored signals are inherited.
	signal.Ignore(unix.SIGTTIN, unix.SIGTTOU)
	if err != nil {
		s.terminal.reclaim()
		return nil, fmt.Errorf("cannot run %q: %w", command[0], err)
	}
	s.signals.subscribeToTheRest()
	return s, nil
}

// Exec replaces this process with command. It returns only if it fails.
func Exec(command []string) error {
	path, err := lookPath(command[0])
	if err == nil {
		err = syscall.Exec(path, command, os.Environ())
	}
	return fmt.Errorf("cannot run %q: %w", command[0], err)
}

// ExitCode is the code with which a shell reports an error from Start or Exec.
func ExitCode(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

func lookPath(name string) (string, error) {
	if filepath.Base(name) != name {
		return name, nil // exec itself gives the most exact error
	}
	path, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) { // whoever put "." on PATH meant it
		return "", errors.Unwrap(err)
	}
	return path, nil
}
