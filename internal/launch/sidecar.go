package launch

import (
	"errors"
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/restart"
)

const sidecarUsage = `Usage:
  initd [flags] -- COMMAND...       run a sidecar, and stop it on request
  initd await [flags] [-- COMMAND]  wait for sidecars, then run a workload
  initd install DIR                 copy initd into DIR
  initd prestop [flags]             keep the sidecars up until this container ends
  initd rescue [flags]              stop a sidecar from an ephemeral container
  initd --version

Each flag is also a variable: --quit-url is INITD_QUIT_URL.`

// IstioAnnotations is where Istio mounts the pod's annotations, so a swapped image finds them.
const IstioAnnotations = "/etc/istio/pod/annotations"

// VariablePrefix starts the name of each variable that stands for a flag of Sidecar.
const VariablePrefix = "INITD_"

// PodUIDVariable sets Sidecar.PodUID, which only the downward API can fill in.
const PodUIDVariable = "INITD_POD_UID"

// Sidecar is `initd [flags] -- COMMAND`. The flags' help says what each field means.
type Sidecar struct {
	Command        []string
	GuessedFrom    string
	StartErrorFile string

	SignalGroup  bool
	AlwaysSignal bool
	Rewrites     Rewrites
	SuccessCodes []int
	TermDelay    time.Duration
	Drain        time.Duration

	Restart        bool
	RestartOnZero  bool
	TerminationLog string

	Outlive      []string
	Reruns       []string
	Liveness     Probe
	TermGrace    time.Duration
	ProbeGrace   time.Duration
	TermExitCode *int

	Grace          time.Duration
	PreStop        Hook
	StopSignal     Signal
	QuitURL        string
	CarriesTraffic bool

	Host          string
	Port          int
	FirstPort     int
	PublicKeys    string
	TrustLoopback bool
	OwnNetwork    bool
	PodUID        string
	Container     string

	Hold      Hold
	Readiness Readiness

	AnnotationsFile string
	Tombstone       string
	StopAfter       []restart.Dependent
	Linger          time.Duration
	KeepOnFailure   bool
	PassOnFailure   bool
}

// NewSidecar returns the defaults.
func NewSidecar() Sidecar {
	return Sidecar{Grace: names.DefaultGrace, FirstPort: names.FirstPort, TrustLoopback: true}
}

func (s *Sidecar) flags() *flagSet {
	f := newFlagSet(sidecarUsage, VariablePrefix)
	f.text(&s.GuessedFrom, "guessed-from", "the profile from which the command was guessed, to name if it cannot run")
	f.startErrorFile(&s.StartErrorFile)
	f.bool(&s.SignalGroup, "signal-group", "g", "signal the child's process group, not only the child")
	f.bool(&s.AlwaysSignal, "always-signal", "", "send a stop signal even to a child that has no handler for it, as --signal-group does")
	f.list("rewrite", "FROM:TO", "forward one signal as another, or drop it with 0", s.Rewrites.items, s.Rewrites.add)
	f.list("success-code", "code", "exit 0 when the child exits with this code", s.successCodes, s.addSuccessCode)
	f.duration(&s.TermDelay, "term-delay", "", names.MaxGrace, "wait this long before forwarding SIGTERM")
	f.duration(&s.Drain, "drain", "", names.MaxGrace, "wait at most this long for descendants that outlive the child")

	f.bool(&s.Restart, "restart", "", "start the child again when it fails")
	f.bool(&s.RestartOnZero, "restart-on-zero", "", "with --restart, also when the child exits 0 unasked")
	f.text(&s.TerminationLog, "termination-log", "file in which to report restarts, and an exit code or a kill that ours would hide")

	f.containers(&s.Outlive, "outlive", "after SIGTERM, keep the child up until this container has ended")
	f.containers(&s.Reruns, "reruns", "one of those that the kubelet may stop and start again, as after a failed probe")
	f.define("liveness", "", "json", "the container's liveness probe; while it fails, initd outlives only containers that are stopping",
		s.Liveness.encode, s.Liveness.set)
	f.duration(&s.TermGrace, "term-grace", "", human.Unlimited,
		"time from the kubelet's SIGTERM to its SIGKILL, just before which initd kills the child")
	f.duration(&s.ProbeGrace, "probe-grace", "", human.Unlimited, "the same after a failed probe, if the container has one")
	f.define("term-exit-code", "", "code", "exit with this after the kubelet's SIGTERM (default the child's code)",
		s.termExitCode, s.setTermExitCode)

	grace := f.duration(&s.Grace, "grace", "", names.MaxGrace, "time from the polite stop to SIGKILL, unless the request gives one")
	f.hook(&s.PreStop, "pre-stop", "the container's preStop hook, to run before a requested stop")
	quitURL := f.url(&s.QuitURL, "quit-url", "POST here to stop the child, before trying a signal")
	f.signal(&s.StopSignal, "stop-signal", "the signal that stops the child (default TERM)")
	f.bool(&s.CarriesTraffic, "carries-traffic", "", "tell callers to stop this sidecar last")

	f.text(&s.Host, "host", "address to listen on (default all)")
	f.port(&s.Port, "port", "", "port to listen on (default the first free one of eight)")
	f.port(&s.FirstPort, "first-port", "", "the first of those eight")
	keys := f.text(&s.PublicKeys, "public-keys", "comma-separated keys whose tokens are accepted")
	f.bool(&s.TrustLoopback, "trust-loopback", "", "accept loopback calls with no token, except on the host network")
	f.bool(&s.OwnNetwork, "own-network", "", "the pod is not on the host network, though its /etc/hosts does not say so")
	f.text(&s.PodUID, "pod-uid", "this pod's UID (default from the kubelet's mounts)")
	f.text(&s.Container, "container", "this container's name (default from the kubelet's mounts)")

	s.Hold.define(f)
	f.define("readiness", "", "json", "probes to run, and the file to create once they pass", s.Readiness.String, s.Readiness.set)

	f.text(&s.AnnotationsFile, "annotations-file", "downward-API file to watch for a token (default "+IstioAnnotations+", if it exists)")
	f.text(&s.Tombstone, "tombstone", "file in which to record this container's end")
	f.define("stop-after", "", "json", "containers whose tombstones, beside ours, stop the child", s.stopAfter, s.setStopAfter)
	linger := f.duration(&s.Linger, "linger", "", human.Unlimited, "wait this long after the workload's last tombstone")
	f.bool(&s.KeepOnFailure, "keep-on-failure", "", "ignore the tombstones of a workload that failed")
	f.bool(&s.PassOnFailure, "pass-on-failure", "", "after the tombstones of a workload that failed, exit with its code")

	grace.pinned, keys.pinned = always, always
	quitURL.pinned = func() bool { return !s.TrustLoopback } // there the image's URL could be another pod's
	linger.pinned = func() bool { return len(s.StopAfter) > 0 }
	return f
}

// bound returns flags that spell s against the defaults.
func (s Sidecar) bound() *flagSet {
	fields := NewSidecar()
	flags := fields.flags()
	fields = s
	return flags
}

// Args returns what follows the program's name.
func (s Sidecar) Args() []string {
	return slices.Concat(s.bound().args(), []string{"--"}, s.Command)
}

// Variables returns the same settings for an image's environment. They leave out the command.
func (s Sidecar) Variables() map[string]string { return s.bound().variables() }

// ParseSidecar is for initd itself. Its problems are no reason to keep the sidecar down.
func ParseSidecar(args []string, getenv func(string) string) (s Sidecar, problems []error, err error) {
	s = NewSidecar()
	flags := s.flags()
	s.Command, err = flags.parse(args)
	if err != nil {
		return s, nil, err
	}
	problems = flags.readVariables(getenv)
	if len(s.Command) == 0 {
		return s, nil, errors.New("no command: use initd [flags] -- COMMAND")
	}
	if len(s.StopAfter) > 0 && s.Tombstone == "" {
		return s, nil, errors.New("--stop-after needs --tombstone")
	}
	if len(s.Outlive) > 0 && s.Tombstone == "" {
		return s, nil, errors.New("--outlive needs --tombstone")
	}
	return s, problems, nil
}

// ReadSidecar is for onlookers. It skips what it does not understand, such as a $(VAR) or a newer flag.
func ReadSidecar(args []string, getenv func(string) string) Sidecar {
	s := NewSidecar()
	flags := s.flags()
	flags.lenient = true
	s.Command, _ = flags.parse(args)
	flags.readVariables(getenv)
	return s
}
