package launch

import (
	"fmt"
	"time"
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
	textFlag.define(f, &r.ContainerID, "container-id", "the runtime's ID of the sidecar")
	textFlag.define(f, &r.QuitURL, "quit-url", "POST here before trying the signal")
	signalFlag.define(f, &r.StopSignal, "stop-signal", "send this in place of SIGTERM")
	boolFlag.define(f, &r.SignalGroup, "signal-group", "signal every process of the sidecar, and not only its first")
	graceFlag.define(f, &r.KillAfter, "kill-after", "wait this long for the sidecar to exit, and then kill it")
	return f
}

// Args returns what follows the program's name.
func (r Rescue) Args() []string {
	return append([]string{RescueCommand}, r.flags().args(new(Rescue).flags())...)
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
