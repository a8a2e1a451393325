package launch

import (
	"encoding/json"
	"errors"
	"strings"
)

const preStopUsage = `Usage: initd prestop --lock FILE [flags]

A preStop hook that keeps the pod's sidecars up until this container has ended. The webhook adds it for you.`

// PreStop is `initd prestop`. The flags' help says what each field means.
type PreStop struct {
	Lock string
	Then Hook
}

// StoppingLock names the file that a container locks once it has been told to stop.
// It is beside the place for that container's tombstone.
func StoppingLock(tombstone string) string { return tombstone + stoppingSuffix }

const stoppingSuffix = ".stopping"

// Tombstone is the inverse of StoppingLock.
func (p PreStop) Tombstone() string { return strings.TrimSuffix(p.Lock, stoppingSuffix) }

func (p *PreStop) flags() *flagSet {
	f := newFlagSet(preStopUsage, "")
	textFlag.define(f, &p.Lock, "lock", "file to keep locked until this container ends")
	hookFlag.define(f, &p.Then, "then", "the container's own preStop hook, to run afterwards")
	return f
}

// Args returns what follows the program's name.
func (p PreStop) Args() []string {
	return append([]string{PreStopCommand}, p.flags().args(new(PreStop).flags())...)
}

// ParsePreStop reads what follows the word "prestop".
func ParsePreStop(args []string) (p PreStop, err error) {
	if _, err := p.flags().parse(args); err != nil {
		return p, err
	}
	if p.Lock == "" {
		return p, errors.New("prestop needs --lock")
	}
	return p, nil
}

// Hook is a container's preStop hook, in the shape that it has in a pod spec. At most one field is set.
// It loses nothing, so the webhook can give a container its own hook back.
type Hook struct {
	Exec    *ExecHook  `json:"exec,omitempty"`
	HTTPGet *HTTPHook  `json:"httpGet,omitempty"`
	Sleep   *SleepHook `json:"sleep,omitempty"`
}

// ExecHook runs a command in the container.
type ExecHook struct {
	Command []string `json:"command"`
}

// HTTPHook sends a GET request.
type HTTPHook struct {
	Scheme string `json:"scheme,omitempty"`
	// Host is empty for the pod itself.
	Host string `json:"host,omitempty"`
	Port int32  `json:"port"`
	// PortName is set if the spec gave the port by name.
	PortName string   `json:"portName,omitempty"`
	Path     string   `json:"path,omitempty"`
	Headers  []Header `json:"httpHeaders,omitempty"`
}

// Header is one HTTP header.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// SleepHook waits.
type SleepHook struct {
	Seconds int64 `json:"seconds"`
}

// IsZero reports whether there is no hook.
func (h Hook) IsZero() bool { return h == Hook{} }

var hookFlag = single("json", parseHook, toJSON[Hook])

func parseHook(text string) (hook Hook, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&hook); err != nil {
		return Hook{}, err
	}
	kinds := 0
	for _, given := range []bool{hook.Exec != nil, hook.HTTPGet != nil, hook.Sleep != nil} {
		if given {
			kinds++
		}
	}
	if kinds != 1 || hook.Exec != nil && len(hook.Exec.Command) == 0 {
		return Hook{}, errors.New(`it needs exactly one of exec, httpGet and sleep, as in {"exec": {"command": ["/bin/flush"]}}`)
	}
	return hook, nil
}
