package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// helper is a short command that runs beside the child, such as an exec probe or hook.
type helper struct {
	pid    int
	result chan error
}

var errChildGone = errors.New("the sidecar has ended")

// Run runs a command beside the child, discards its output, and fails unless it exits 0.
// os/exec cannot do this, because Wait would take the exit status from under it.
func (s *Supervisor) Run(ctx context.Context, command []string) (err error) {
	h := &helper{result: make(chan error, 1)}
	s.inLoop(func() {
		if err := s.startHelper(h, command); err != nil {
			h.result <- err
		}
	})
	select {
	case err = <-h.result:
	case <-s.done:
		err = errChildGone
	case <-ctx.Done():
		s.inLoop(func() {
			if s.helpers[h.pid] == h {
				s.signal(-h.pid, unix.SIGKILL) // it is not reaped yet, so the group is still its own
			}
		})
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("%q: %w", command[0], err)
	}
	return nil
}

func (s *Supervisor) startHelper(h *helper, command []string) error {
	path, err := lookPath(command[0])
	if err != nil {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	h.pid, err = syscall.ForkExec(path, command, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{null.Fd(), null.Fd(), null.Fd()},
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	})
	if err == nil {
		s.helpers[h.pid] = h
	}
	return err
}

func (s *Supervisor) onHelperExit(h *helper, status unix.WaitStatus) {
	delete(s.helpers, h.pid)
	if code := exitCodeOf(status); code != 0 {
		h.result <- fmt.Errorf("it exited %d", code)
	} else {
		h.result <- nil
	}
}
