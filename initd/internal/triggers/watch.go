// Package triggers waits for the two stop requests that arrive as files: a token in the pod's
// annotations, and the tombstones of the workload.
package triggers

import (
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/rs/zerolog"
)

const (
	pollInterval = 250 * time.Millisecond
	// slowPollInterval is for gVisor and Kata, where inotify works but misses what is changed from outside.
	slowPollInterval = 5 * time.Second
)

// Until returns once condition holds. It checks now, and whenever dir changes.
func Until(dir string, log zerolog.Logger, condition func() bool) {
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		err = watcher.Add(dir)
	}
	if err != nil {
		// All the proxies on a node share one uid, and with it a small quota of inotify instances.
		log.Warn().Err(err).Str("dir", dir).Msg("cannot use inotify; polling instead")
		for !condition() {
			time.Sleep(pollInterval)
		}
		return
	}
	slowPoll := time.Tick(slowPollInterval)
	for !condition() {
		select {
		case <-slowPoll:
		case <-watcher.Events:
		case <-watcher.Errors: // an overflow: something changed, whatever it was
		}
	}
}
