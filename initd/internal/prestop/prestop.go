// Package prestop is `initd prestop`, the hook by which a container keeps its sidecars up.
//
// The kubelet signals all of a pod's containers at once, and reports no single exit. So the hook hands
// the sidecars the container's main process, and leaves a process behind that holds a lock. They wait for both to go.
package prestop

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/internal/launch"
)

// HolderName is the name under which initd holds the lock, and under which ps shows it.
const HolderName = "lastcall-prestop-lock"

// Run takes the lock, and then runs the container's own hook, even if the lock failed.
func Run(args []string) (int, error) {
	config, err := launch.ParsePreStop(args)
	if err != nil {
		return 2, err
	}
	podstate.HandOver(config.Tombstone(), podstate.MainProcess())
	lockErr := leaveLocked(config.Lock)
	// A command takes our place, so that the kubelet sees its own output and exit code.
	hookErr := probe.RunHook(context.Background(), config.Then, func(_ context.Context, command []string) error {
		return supervisor.Exec(command)
	})
	if err := errors.Join(lockErr, hookErr); err != nil {
		return 1, err
	}
	return 0, nil
}

func leaveLocked(path string) error {
	fd, err := podstate.Claim(path)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// The runtime takes a hook for finished only once its output is closed.
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	return startDetached(self, &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=1"},
		Files: []uintptr{null.Fd(), null.Fd(), null.Fd(), uintptr(fd)},
	})
}

// Hold never returns. It ignores signals, because a workload may send one to every process as it begins to stop.
func Hold() {
	signal.Ignore()
	for {
		time.Sleep(time.Hour)
	}
}
