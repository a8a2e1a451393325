// Package rescue stops a sidecar that has no initd. It runs in an ephemeral container that shares
// the sidecar's PID namespace.
package rescue

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/internal/launch"
)

// Run exits as soon as it has asked. If it waited, it would be killed with the sidecar's PID namespace, which looks like a failure.
func Run(args []string, log zerolog.Logger) (int, error) {
	config, err := launch.ParseRescue(args)
	if err != nil {
		return 2, err
	}
	id := config.ContainerID
	targets := processes(id)
	first := podstate.Oldest(targets)
	if first == 0 {
		return 1, errors.New("no process of the sidecar is visible from this container")
	}
	if !config.SignalGroup {
		targets = []int{first} // the one that the kubelet would signal
	}

	if config.QuitURL == "" || probe.Quit(config.QuitURL) != nil {
		if err := signal(targets, cmp.Or(config.StopSignal.Number(), syscall.SIGTERM)); err != nil {
			return 1, err
		}
	}
	if config.KillAfter == 0 || gone(id, config.KillAfter) {
		return 0, nil
	}
	log.Warn().Stringer("grace", config.KillAfter).Msg("the sidecar is still running; sending SIGKILL")
	// The kernel shields the sidecar's PID 1 from our SIGKILL, but a second SIGTERM often cuts a drain short.
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if err := signal(processes(id), sig); err != nil {
			return 1, err
		}
	}
	if gone(id, 2*time.Second) {
		return 0, nil
	}
	return 1, errors.New("the sidecar was asked to stop, but still runs, and its PID 1 cannot be killed from here; " +
		"if it is not just draining, delete the pod")
}

// processes goes by cgroup, which stays right when the pod or the node shares its PID namespace.
func processes(containerID string) []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if cgroups, _ := os.ReadFile("/proc/" + entry.Name() + "/cgroup"); bytes.Contains(cgroups, []byte(containerID)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func signal(pids []int, sig syscall.Signal) error {
	for _, pid := range pids {
		if err := syscall.Kill(pid, sig); errors.Is(err, syscall.EPERM) {
			return fmt.Errorf("user %d may not signal the sidecar: give its user to `kubectl lastcall rescue --uid`", os.Getuid())
		}
	}
	return nil
}

func gone(containerID string, timeout time.Duration) bool {
	for deadline := time.Now().Add(timeout); len(processes(containerID)) > 0; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
