// Package hold keeps a container's command from starting until the sidecars that it needs are ready.
//
// Each sidecar's own initd runs that sidecar's probes, because only there can an exec probe run.
// It then claims a ready file, for which the held containers wait.
package hold

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/internal/launch"
)

// Wait returns 0 once the command may start, or else the exit code for the signal that ended the wait.
// It says nothing, because the log is the workload's, and a program may be parsing it.
func Wait(hold launch.Hold) (exitCode int) {
	if mayStart(hold, 0) {
		return 0
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals()...)
	start := time.Now()
	for len(signals) == 0 && !mayStart(hold, time.Since(start)) {
		time.Sleep(podstate.PollInterval)
	}
	// Stop returns only once a signal that is under way has reached the channel, so none is lost.
	signal.Stop(signals)
	if len(signals) == 0 {
		return 0
	}
	return 128 + int((<-signals).(syscall.Signal))
}

// stopSignals are all that the kubelet may send to stop a container: an image chooses its own.
// A terminal sends the three that are left out, and means no harm by them.
func stopSignals() (signals []os.Signal) {
	for _, sig := range launch.ForwardedSignals() {
		if sig != syscall.SIGWINCH && sig != syscall.SIGTSTP && sig != syscall.SIGCONT {
			signals = append(signals, sig)
		}
	}
	return signals
}

func mayStart(hold launch.Hold, waited time.Duration) bool {
	sidecars := make([]podstate.Container, len(hold.Files))
	for i, file := range hold.Files {
		sidecars[i] = podstate.ReadSidecar(file)
	}
	return podstate.MayStart(sidecars, waited, hold.Timeout)
}
