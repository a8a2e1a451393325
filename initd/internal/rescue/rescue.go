// Package rescue stops a sidecar that has no initd. It runs in an ephemeral container that shares
// the sidecar's PID namespace.
package rescue

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/internal/launch"
)

// Run returns an exit code, unless the end of the sidecar's PID namespace ends it first.
func Run(args []string, log zerolog.Logger) (int, error) {
	config, err := launch.ParseRescue(args)
	if err != nil {
		return 2, err
	}
	id, quitURL, grace := config.ContainerID, config.QuitURL, config.Grace
	if len(processes(id)) == 0 {
		return 1, errors.New("no process of the sidecar is visible from this container")
	}

	if quitURL == "" || probe.Quit(quitURL) != nil {
		if err := signal(id, syscall.SIGTERM); err != nil {
			return 1, err
		}
	}
	if gone(id, grace) {
		return 0, nil
	}
	if os.Getenv(launch.RescueNoKillVariable) != "" {
		log.Warn().Stringer("grace", grace).Msg("the sidecar is still running; leaving it to finish")
		return 0, nil
	}
	log.Warn().Stringer("grace", grace).Msg("the sidecar is still running; sending SIGKILL")
	// The kernel shields the sidecar's PID 1 from our SIGKILL, but a second SIGTERM often cuts a drain short.
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if err := signal(id, sig); err != nil {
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

func signal(containerID string, sig syscall.Signal) error {
	for _, pid := range processes(containerID) {
		if err := syscall.Kill(pid, sig); errors.Is(err, syscall.EPERM) {
			return fmt.Errorf("user %d may not signal the sidecar: give its user with --uid", os.Getuid())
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
