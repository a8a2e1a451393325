// Package profile describes the sidecars that Lastcall recognises without being told.
package profile

import (
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/token"
)

// Profile is what Lastcall knows about one kind of sidecar.
type Profile struct {
	// Name identifies the profile. Reusing a built-in name overrides the fields that are given.
	Name string `json:"name"`
	// Disabled removes a built-in profile.
	Disabled bool `json:"disabled"`

	// Containers and Images select the sidecar, by name or by the end of its image's repository.
	// An image selects only a container that runs the image's own program.
	Containers []string `json:"containers"`
	Images     []string `json:"images"`
	// KnownImages are described by the profile too, but do not make a container a sidecar.
	KnownImages []string `json:"knownImages"`
	// Marks are labels or annotations that the sidecar's injector leaves on a pod.
	Marks []string `json:"marks"`
	// MarkedContainers are names too common to select a sidecar unless the pod has a mark.
	MarkedContainers []string `json:"markedContainers"`
	// Ignore is for a container that ends by itself: it is neither waited for nor stopped.
	Ignore bool `json:"ignore"`
	// EndedByOwner is for one that the pod's owner uses after the work, and then ends. No annotation overrules it.
	EndedByOwner bool `json:"endedByOwner"`

	// Entrypoint is the image's own, for a container with no command. Args is its CMD, for one with no args either.
	Entrypoint []string `json:"entrypoint"`
	Args       []string `json:"args"`
	// CommandInArgs is set if the image has no entrypoint, and args starts with the program.
	CommandInArgs bool `json:"commandInArgs"`
	// Program names the image's own, if neither of those nor its repository does.
	Program string `json:"program"`

	// Probe says how to use the container's readiness probe. ReadyURL serves if there is none.
	Probe    Probe  `json:"probe"`
	ReadyURL string `json:"readyURL"`

	QuitURL string `json:"quitURL"`
	// StopSignal is the image's own, for a container with no lifecycle.stopSignal.
	StopSignal launch.Signal `json:"stopSignal"`
	// SignalGroup is set if signals must reach the sidecar's children too.
	SignalGroup bool `json:"signalGroup"`
	// ExitsZeroOnCrash has initd restart the sidecar after any exit that it did not ask for.
	ExitsZeroOnCrash bool `json:"exitsZeroOnCrash"`
	// TermExitCode is what the sidecar exits with after its quit URL or its stop signal, or nil if that is not known.
	TermExitCode *int `json:"termExitCode"`

	// CarriesTraffic is set if the pod reaches the network through the sidecar.
	CarriesTraffic bool     `json:"carriesTraffic"`
	SkipPort       SkipPort `json:"skipPort"`
	NoHold         NoHold   `json:"noHold"`
	// NativeAnnotation tells the sidecar's injector whether the sidecar is native: "true" or "false".
	NativeAnnotation string `json:"nativeAnnotation"`
	CNI              CNI    `json:"cni"`
	// ProbesMark is on a pod whose HTTP probes the mesh serves, which it does only for spec.containers.
	ProbesMark string `json:"probesMark"`

	// These make the profile one of a tool that owns pods. It then needs no other field.

	// LeaveAlone is for pods that must not be changed.
	LeaveAlone OwnedPods `json:"leaveAlone"`
	// NotNative is for those whose sidecars must stay in spec.containers.
	NotNative OwnedPods `json:"notNative"`
	// NotReplaced is for those whose owner compares their images, or counts their restarts.
	NotReplaced OwnedPods `json:"notReplaced"`
	// NotReordered is for those whose owner takes containers[0] for the work.
	NotReordered OwnedPods `json:"notReordered"`

	builtIn bool
}

// IsBuiltIn reports whether the profile ships with Lastcall, and so describes a program that we have studied.
func (p *Profile) IsBuiltIn() bool { return p.builtIn }

// SaysHowToStart reports whether the profile describes its image's ENTRYPOINT and CMD.
func (p *Profile) SaysHowToStart() bool {
	return len(p.Entrypoint) > 0 || len(p.Args) > 0 || p.CommandInArgs
}

// Command returns the words that the runtime would put before a container's args. It reports false
// if the profile does not say, or if there would be no program to run.
func (p *Profile) Command(args []string) (words []string, ok bool) {
	if len(args) > 0 {
		return p.Entrypoint, p.SaysHowToStart()
	}
	words = slices.Concat(p.Entrypoint, p.Args)
	return words, len(words) > 0
}

// Launch returns the settings with which initd runs such a sidecar.
func (p *Profile) Launch(keys []token.PublicKey, grace time.Duration) launch.Sidecar {
	config := launch.NewSidecar()
	config.PublicKeys, config.Grace = token.FormatKeys(keys), grace
	config.QuitURL, config.StopSignal, config.CarriesTraffic = p.QuitURL, p.StopSignal, p.CarriesTraffic
	config.AlwaysSignal = p.QuitURL != "" || p.StopSignal != ""
	if p.SignalGroup {
		// The shell dies at once, and the container must not end before the program under it.
		config.SignalGroup, config.Drain = true, grace
	}
	return config
}

// Probe is where a sidecar answers its readiness probe.
type Probe string

// With the zero Probe, both localhost and the pod's IP are tried.
const (
	ProbeLocalhost Probe = "localhost"
	ProbePodIP     Probe = "podIP"
	ProbeIgnore    Probe = "ignore"
)

// SkipPort says where a mesh lists the inbound ports that it does not intercept.
type SkipPort struct {
	Annotation     string   `json:"annotation"`
	InitContainers []string `json:"initContainers"`
	Flag           string   `json:"flag"`
	// ReplacesPluginList is set if a pod's Annotation replaces the list that the mesh's CNI plugin was given.
	// PluginPorts is that list, if the operator has told us.
	ReplacesPluginList bool   `json:"replacesPluginList"`
	PluginPorts        string `json:"pluginPorts"`
}

// Custom stands for a sidecar that no profile knows. CustomProxy is one whose initd says that it carries traffic.
var (
	Custom      = &Profile{Name: "custom"}
	CustomProxy = &Profile{Name: "custom", CarriesTraffic: true}
)
