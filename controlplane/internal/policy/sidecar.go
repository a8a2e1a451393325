package policy

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/proto/names"
)

// InjectedPath is where the webhook mounts initd. Pods that exist are recognised by it.
const InjectedPath = "/.lastcall/bin/initd"

// Initd is what a pod's spec tells of the initd in a sidecar.
type Initd uint8

const (
	// UnknownInitd means that the spec shows none. The image may or may not hold one.
	UnknownInitd Initd = iota
	// DeclaredInitd was put there by the pod's author.
	DeclaredInitd
	// InjectedInitd was put there by the webhook, or by `kubectl lastcall inject`.
	InjectedInitd
)

// Sidecar is what the pod's spec tells of a sidecar and its initd.
type Sidecar struct {
	Profile *profile.Profile
	Initd   Initd
	// Port is 0 if initd chooses its own, from FirstPort on.
	Port, FirstPort int
	// ReadsAnnotations is set if the container mounts the pod's annotations.
	ReadsAnnotations bool
}

// Ports lists where the sidecar's initd may be listening.
func (s *Sidecar) Ports() []int {
	if s.Port != 0 {
		return []int{s.Port}
	}
	return names.PortsFrom(s.FirstPort)
}

func recognise(pod *corev1.Pod, container *corev1.Container, settings Settings, profiles profile.Set) *Sidecar {
	sidecar := Sidecar{Profile: profiles.Match(container.Name, container.Image), Initd: initdIn(container)}
	if sidecar.Profile == nil && sidecar.Initd != InjectedInitd && !slices.Contains(settings.Sidecars, container.Name) {
		return nil
	}
	config := ReadInitd(container)
	if sidecar.Profile == nil {
		sidecar.Profile = profile.Custom
		if config.CarriesTraffic {
			sidecar.Profile = profile.CustomProxy
		}
	}
	sidecar.Port, sidecar.FirstPort = config.Port, config.FirstPort
	sidecar.ReadsAnnotations = mountsAnnotations(pod, container)
	return &sidecar
}

// ReadInitd returns as much of the settings of a container's initd as the spec shows, if it has one.
func ReadInitd(container *corev1.Container) launch.Sidecar {
	var args []string
	if command := slices.Concat(container.Command, container.Args); launch.RunsInitd(command) {
		args = command[1:]
	}
	return launch.ReadSidecar(args, VariablesOf(container))
}

func initdIn(container *corev1.Container) Initd {
	command := slices.Concat(container.Command, container.Args)
	if !launch.RunsInitd(command) {
		return UnknownInitd
	}
	wrapsWorkload := len(command) > 1 && command[1] == launch.AwaitCommand
	if command[0] == InjectedPath && !wrapsWorkload {
		return InjectedInitd
	}
	return DeclaredInitd
}

// VariablesOf looks up the variables whose values are in the spec.
func VariablesOf(container *corev1.Container) func(name string) string {
	return func(name string) string {
		for _, variable := range slices.Backward(container.Env) {
			if variable.Name == name {
				return variable.Value
			}
		}
		return ""
	}
}

func mountsAnnotations(pod *corev1.Pod, container *corev1.Container) bool {
	isAnnotations := func(item corev1.DownwardAPIVolumeFile) bool {
		return item.FieldRef != nil && item.FieldRef.FieldPath == "metadata.annotations"
	}
	for i := range pod.Spec.Volumes {
		volume := &pod.Spec.Volumes[i]
		if volume.DownwardAPI != nil && slices.ContainsFunc(volume.DownwardAPI.Items, isAnnotations) &&
			slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name }) {
			return true
		}
	}
	return false
}
