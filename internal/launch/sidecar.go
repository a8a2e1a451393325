package launch

import (
	"errors"
	"slices"
	"time"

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
	textFlag.define(f, &s.GuessedFrom, "guessed-from", "the profile from which the command was guessed, to name if it cannot run")
	textFlag.define(f, &s.StartErrorFile, "start-error-file", startErrorUsage)
	boolFlag.define(f, &s.SignalGroup, "signal-group,g", "signal the child's process group, not only the child")
	boolFlag.define(f, &s.AlwaysSignal, "always-signal",
		"send a stop signal even to a child that has no handler for it, as --signal-group does")
	rewritesFlag.define(f, &s.Rewrites, "rewrite", "forward one signal as another, or drop it with 0")
	listOf(codeFlag).define(f, &s.SuccessCodes, "success-code", "exit 0 when the child exits with this code")
	graceFlag.define(f, &s.TermDelay, "term-delay", "wait this long before forwarding SIGTERM")
	graceFlag.define(f, &s.Drain, "drain", "wait at most this long for descendants that outlive the child")

	boolFlag.define(f, &s.Restart, "restart", "start the child again when it fails")
	boolFlag.define(f, &s.RestartOnZero, "restart-on-zero", "with --restart, also when the child exits 0 unasked")
	textFlag.define(f, &s.TerminationLog, "termination-log",
		"file in which to report restarts, and an exit code or a kill that ours would hide")

	namesFlag.define(f, &s.Outlive, "outlive", "after SIGTERM, keep the child up until this container has ended")
	namesFlag.define(f, &s.Reruns, "reruns", "one of those that the kubelet may stop and start again, as after a failed probe")
	jsonOf(anything[Probe]).define(f, &s.Liveness, "liveness",
		"the container's liveness probe; while it fails, initd outlives only containers that are stopping")
	durationFlag.define(f, &s.TermGrace, "term-grace",
		"time from the kubelet's SIGTERM to its SIGKILL, just before which initd kills the child")
	durationFlag.define(f, &s.ProbeGrace, "probe-grace", "the same after a failed probe, if the container has one")
	optionalCodeFlag.define(f, &s.TermExitCode, "term-exit-code", "exit with this after the kubelet's SIGTERM (default the child's code)")

	graceFlag.define(f, &s.Grace, "grace", "time from the polite stop to SIGKILL, unless the request gives one")
	hookFlag.define(f, &s.PreStop, "pre-stop", "the container's preStop hook, to run before a requested stop")
	urlFlag.define(f, &s.QuitURL, "quit-url", "POST here to stop the child, before trying a signal")
	signalFlag.define(f, &s.StopSignal, "stop-signal", "the signal that stops the child (default TERM)")
	boolFlag.define(f, &s.CarriesTraffic, "carries-traffic", "tell callers to stop this sidecar last")

	textFlag.define(f, &s.Host, "host", "address to listen on (default all)")
	portFlag.define(f, &s.Port, "port", "port to listen on (default the first free one of eight)")
	portFlag.define(f, &s.FirstPort, "first-port", "the first of those eight")
	textFlag.define(f, &s.PublicKeys, "public-keys", "comma-separated keys whose tokens are accepted")
	boolFlag.define(f, &s.TrustLoopback, "trust-loopback", "accept loopback calls with no token, except on the host network")
	boolFlag.define(f, &s.OwnNetwork, "own-network", "the pod is not on the host network, though its /etc/hosts does not say so")
	textFlag.define(f, &s.PodUID, "pod-uid", "this pod's UID (default from the kubelet's mounts)")
	textFlag.define(f, &s.Container, "container", "this container's name (default from the kubelet's mounts)")

	s.Hold.define(f)
	jsonOf(checkReadiness).define(f, &s.Readiness, "readiness", "probes to run, and the file to create once they pass")

	textFlag.define(f, &s.AnnotationsFile, "annotations-file",
		"downward-API file to watch for a token (default "+IstioAnnotations+", if it exists)")
	textFlag.define(f, &s.Tombstone, "tombstone", "file in which to record this container's end")
	jsonOf(checkDependents).define(f, &s.StopAfter, "stop-after", "containers whose tombstones, beside ours, stop the child")
	durationFlag.define(f, &s.Linger, "linger", "wait this long after the workload's last tombstone")
	boolFlag.define(f, &s.KeepOnFailure, "keep-on-failure", "ignore the tombstones of a workload that failed")
	boolFlag.define(f, &s.PassOnFailure, "pass-on-failure", "after the tombstones of a workload that failed, exit with its code")

	f.pinned = map[string]bool{
		"grace": true, "public-keys": true, "linger": len(s.StopAfter) > 0,
		"quit-url": !s.TrustLoopback, // on the host network, the image's URL could be another pod's
	}
	return f
}

func checkDependents(dependents []restart.Dependent) error {
	for _, dependent := range dependents {
		if err := checkContainerName(dependent.Name); err != nil {
			return err
		}
	}
	return nil
}

// Args returns what follows the program's name.
func (s Sidecar) Args() []string {
	return slices.Concat(s.flags().args(new(NewSidecar()).flags()), []string{"--"}, s.Command)
}

// Variables returns the same settings for an image's environment. They leave out the command.
func (s Sidecar) Variables() map[string]string { return s.flags().variables(new(NewSidecar()).flags()) }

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

// ReadSidecar is for those who read a pod's spec. It skips what it does not understand, such as a $(VAR) or a newer flag.
func ReadSidecar(args []string, getenv func(string) string) Sidecar {
	s := NewSidecar()
	flags := s.flags()
	s.Command = flags.parseLeniently(args)
	flags.readVariables(getenv)
	return s
}
