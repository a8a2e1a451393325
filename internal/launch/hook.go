package launch

import (
	"encoding/json"
	"errors"
	"strings"
)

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
