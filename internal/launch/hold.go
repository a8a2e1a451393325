package launch

import (
	"errors"
	"time"

	"github.com/lastcall/lastcall/internal/restart"
)

// Hold keeps a command from starting until sidecars are ready.
type Hold struct {
	// Files are the Readiness.File of each sidecar to wait for.
	Files   []string
	Timeout time.Duration
}

func (h *Hold) define(f *flagSet) {
	filesFlag.define(f, &h.Files, "hold-for", "start the command once this file, which a sidecar's initd writes, exists")
	durationFlag.define(f, &h.Timeout, "hold-timeout", "start it all the same after this long (default never)")
}

// ReadySuffix turns the path of a sidecar's tombstone into that of its Readiness.File.
const ReadySuffix = ".ready"

// Readiness has a sidecar's initd tell the rest of the pod when to stop waiting for the sidecar.
type Readiness struct {
	// File is created once every probe has passed in turn, or after Timeout.
	File    string        `json:"file"`
	Probes  []Probe       `json:"probes"`
	Timeout time.Duration `json:"timeout"`
	// Restart says whether a sidecar that has exited is still worth waiting for.
	Restart restart.Policy `json:"restart"`
}

// Probe is one of the kubelet's probes. It has either Exec or URLs.
type Probe struct {
	Exec []string `json:"exec,omitempty"`
	// URLs are http, https, tcp or grpc. The probe passes if any of them does.
	URLs    []string            `json:"urls,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
	// Service is what a grpc URL is asked about.
	Service        string `json:"service,omitempty"`
	TimeoutSeconds int32  `json:"timeoutSeconds,omitempty"`
}

// IsZero reports whether there is nothing to probe.
func (p Probe) IsZero() bool { return len(p.Exec)+len(p.URLs) == 0 }

func checkReadiness(r Readiness) error {
	if r.File == "" {
		return errors.New("it names no file")
	}
	return nil
}
