package triggers

import (
	"path/filepath"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/tombstone"
	"github.com/lastcall/lastcall/proto/restart"
)

// Ending is how the workload ended.
type Ending struct {
	Failed bool
	At     time.Time
}

// AwaitTombstones returns once every dependent has left a tombstone in dir and will not run again.
func AwaitTombstones(dir string, dependents []restart.Dependent, log zerolog.Logger) Ending {
	var ending Ending
	until(dir, log, func() (ended bool) {
		ending, ended = readEnding(dir, dependents)
		return ended
	})
	return ending
}

func readEnding(dir string, dependents []restart.Dependent) (ending Ending, ended bool) {
	for _, dependent := range dependents {
		found, ok := tombstone.Read(filepath.Join(dir, dependent.Name))
		if !ok || dependent.Policy.Restarts(found.Code) {
			return Ending{}, false
		}
		if dependent.Sidecar {
			continue
		}
		ending.Failed = ending.Failed || found.Code != 0
		if found.At.After(ending.At) {
			ending.At = found.At
		}
	}
	return ending, true
}
