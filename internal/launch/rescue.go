package launch

import (
	"fmt"
	"time"

	"github.com/lastcall/lastcall/proto/names"
)

const rescueUsage = `Usage: initd rescue --container-id ID [flags]

Stops the processes of another container. "kubectl lastcall rescue" runs this for you.`

// RescueNoKillVariable has the rescue leave a sidecar running once the grace is over. A kill would fail its pod.
const RescueNoKillVariable = "INITD_RESCUE_NO_KILL"

// shortestID keeps a careless ID from matching other containers.
const shortestID = 12

// Rescue is `initd rescue`. The flags' help says what each field means.
type Rescue struct {
	ContainerID string
	QuitURL     string
	Grace       time.Duration
}

func (r *Rescue) flags() *flagSet {
	f := newFlagSet(rescueUsage, "")
	f.text(&r.ContainerID, "container-id", "the runtime's ID of the sidecar")
	f.text(&r.QuitURL, "quit-url", "POST here before trying SIGTERM")
	f.duration(&r.Grace, "grace", "", names.MaxGrace, "time from the polite stop to SIGKILL")
	return f
}

// Args returns what follows the program's name.
func (r Rescue) Args() []string {
	fields := Rescue{Grace: names.DefaultGrace}
	flags := fields.flags()
	fields = r
	return append([]string{RescueCommand}, flags.args()...)
}

// ParseRescue reads what follows the word "rescue".
func ParseRescue(args []string) (Rescue, error) {
	r := Rescue{Grace: names.DefaultGrace}
	if _, err := r.flags().parse(args); err != nil {
		return r, err
	}
	if len(r.ContainerID) < shortestID {
		return r, fmt.Errorf("--container-id needs at least %d characters", shortestID)
	}
	return r, nil
}
