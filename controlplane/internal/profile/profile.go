// Package profile describes the sidecars that Lastcall recognises without being told.
package profile

import (
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/proto/token"
)

// Profile is what Lastcall knows about one kind of sidecar.
type Profile struct {
	// Name identifies the profile. Reusing a built-in name overrides the fields that are given.
	Name string `json:"name"`
	// Disabled removes a built-in profile.
	Disabled bool `json:"disabled"`

	// Containers and Images select the sidecar, by name or by the end of its image's repository.
	Containers []string `json:"containers"`
	Images     []string `json:"images"`

	// Entrypoint is the image's own, for a container with no command.
	Entrypoint []string `json:"entrypoint"`
	// CommandInArgs is set if the image has no entrypoint, and args starts with the program.
	CommandInArgs bool `json:"commandInArgs"`

	// Probe says how to use the container's readiness probe. ReadyURL serves if there is none.
	Probe    Probe  `json:"probe"`
	ReadyURL string `json:"readyURL"`

	QuitURL string `json:"quitURL"`
	// StopSignal is the image's own, for a container with no lifecycle.stopSignal.
	StopSignal launch.Signal `json:"stopSignal"`
	// SignalGroup is set if signals must reach the sidecar's children too.
	SignalGroup bool `json:"signalGroup"`
	// TermExitCode is what the sidecar exits with after SIGTERM.
	TermExitCode int `json:"termExitCode"`

	// CarriesTraffic is set if the pod reaches the network through the sidecar.
	CarriesTraffic bool     `json:"carriesTraffic"`
	SkipPort       SkipPort `json:"skipPort"`
	NoHold         NoHold   `json:"noHold"`

	// LeaveAlone makes the profile one of a tool that owns pods. It then needs no other field.
	LeaveAlone LeaveAlone `json:"leaveAlone"`
}

// Launch returns the settings with which initd runs such a sidecar.
func (p *Profile) Launch(keys []token.PublicKey, grace time.Duration) launch.Sidecar {
	config := launch.NewSidecar()
	config.PublicKeys, config.Grace = token.FormatKeys(keys), grace
	config.QuitURL, config.StopSignal, config.CarriesTraffic = p.QuitURL, p.StopSignal, p.CarriesTraffic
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
	// PluginPorts are skipped by the mesh's CNI plugin only for as long as the pod has no Annotation.
	PluginPorts string `json:"pluginPorts"`
}

// Custom stands for a sidecar that no profile knows. CustomProxy is one whose initd says that it carries traffic.
var (
	Custom      = &Profile{Name: "custom"}
	CustomProxy = &Profile{Name: "custom", CarriesTraffic: true}
)

// IsCustom reports whether p is one of those two.
func (p *Profile) IsCustom() bool { return p == Custom || p == CustomProxy }

// Set is profiles in order of precedence.
type Set []*Profile

// Match returns the profile of a container, or nil.
func (s Set) Match(name, image string) *Profile {
	repository, _, _ := strings.Cut("/"+image, "@")
	if colon := strings.LastIndex(repository, ":"); colon > strings.LastIndex(repository, "/") {
		repository = repository[:colon]
	}
	endsRepository := func(suffix string) bool { return strings.HasSuffix(repository, "/"+suffix) }
	return s.find(func(p *Profile) bool {
		return slices.Contains(p.Containers, name) || slices.ContainsFunc(p.Images, endsRepository)
	})
}

// Named returns the profile with that name, or nil.
func (s Set) Named(name string) *Profile {
	return s.find(func(p *Profile) bool { return p.Name == name })
}

// ByEntrypoint returns the profile whose sidecar starts with that program, or nil.
func (s Set) ByEntrypoint(entrypoint []string) *Profile {
	return s.find(func(p *Profile) bool { return len(p.Entrypoint) > 0 && slices.Equal(p.Entrypoint, entrypoint) })
}

func (s Set) find(matches func(*Profile) bool) *Profile {
	if i := slices.IndexFunc(s, matches); i >= 0 {
		return s[i]
	}
	return nil
}
