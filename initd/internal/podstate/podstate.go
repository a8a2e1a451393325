// Package podstate is how the containers of a pod tell each other what they are doing, through a shared directory.
package podstate

import (
	"os"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/launch"
)

// PollInterval is short because the waits are. Unlike inotify, polling works under every runtime, and sees a lock go.
const PollInterval = 10 * time.Millisecond

// Phase is what a container is doing.
type Phase uint8

// The phases.
const (
	Unknown Phase = iota
	Running
	Stopping
)

// Container is what another container has shown of itself.
type Container struct {
	Phase     Phase
	Ready     bool
	HasLived  bool
	ToldAt    time.Time
	Tombstone *Tombstone
}

func lifeLock(path string) string { return path + ".lock" }

// Read takes the path of the container's tombstone.
func Read(path string) Container {
	life, stopping := checkLock(lifeLock(path)), checkLock(launch.StoppingLock(path))
	c := Container{HasLived: !life.takenAt.IsZero(), ToldAt: stopping.takenAt, Tombstone: readTombstone(path)}
	switch {
	case stopping.held:
		c.Phase = Stopping
	case life.held:
		c.Phase = Running
	}
	return c
}

// ReadAt is Read for a sidecar that is known by its ready file.
func ReadAt(readyFile string) Container {
	c := Read(strings.TrimSuffix(readyFile, ".ready"))
	_, err := os.Lstat(readyFile)
	c.Ready = err == nil
	return c
}

// ClaimStopping locks that file for as long as the descriptor is open in any process.
func ClaimStopping(file string) (fd int, err error) { return takeLock(file) }
