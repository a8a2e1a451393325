package launch

import (
	"fmt"
	"time"

	"github.com/lastcall/lastcall/internal/names"
)

const rescueUsage = `Usage: initd rescue --container-id ID [flags]

Asks the program of another container to stop. Lastcall runs this for you, in an ephemeral container.`

// shortestID keeps a careless ID from matching other containers.
const shortestID = 12

// Rescue is `initd rescue`. The flags' help says what each field means.
type Rescue struct {
	ContainerID string
	QuitURL     string
	StopSignal  Signal
	SignalGroup bool
	KillAfter   time.Duration
}

func (r *Rescue) flags() *flagSet {
	f := newFlagSet(rescueUsage, "")
	f.text(&r.ContainerID, "container-id", "the runtime's ID of the sidecar")
	f.text(&r.QuitURL, "quit-url", "POST here before trying the signal")
	f.signal(&r.StopSignal, "stop-signal", "send this in place of SIGTERM")
	f.bool(&r.SignalGroup, "signal-group", "", "signal every process of the sidecar, and not only its first")
	f.duration(&r.KillAfter, "kill-after", "", names.MaxGrace, "wait this long for the sidecar to exit, and then kill it")
	return f
}

// Args returns what follows the program's name.
func (r Rescue) Args() []string {
	var fields Rescue
	flags := fields.flags()
	fields = r
	return append([]string{RescueCommand}, flags.args()...)
}

// ParseRescue reads what follows the word "rescue".
func ParseRescue(args []string) (Rescue, error) {
	var r Rescue
	if _, err := r.flags().parse(args); err != nil {
		return r, err
	}
	if len(r.ContainerID) < shortestID {
		return r, fmt.Errorf("--container-id needs at least %d characters", shortestID)
	}
	return r, nil
}
