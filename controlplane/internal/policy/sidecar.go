package policy

import (
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/proto/names"
)

// InjectedInitd is where the webhook mounts initd. Pods that exist are recognised by it.
const InjectedInitd = "/.lastcall/bin/initd"

// Sidecar is what the pod's spec tells of a sidecar and its initd.
type Sidecar struct {
	Profile *profile.Profile
	// Port is 0 if initd chooses its own.
	Port int
	// Injected is set if the webhook put initd there. Otherwise the image may or may not hold one.
	Injected bool
	// ReadsAnnotations is set if the container mounts the pod's annotations.
	ReadsAnnotations bool
}

// Ports lists where the sidecar's initd may be listening.
func (s *Sidecar) Ports() []int {
	if s.Port != 0 {
		return []int{s.Port}
	}
	return names.Ports()
}

// SplitInitd splits a command that runs initd into initd's arguments and the child's command.
func SplitInitd(command []string) (flags, child []string, ok bool) {
	if len(command) == 0 || path.Base(command[0]) != "initd" {
		return nil, command, false
	}
	if dashes := slices.Index(command, "--"); dashes > 0 {
		return command[1:dashes], command[dashes+1:], true
	}
	return command[1:], nil, true
}

func recognise(pod *corev1.Pod, container *corev1.Container, settings Settings, profiles profile.Set) *Sidecar {
	flags, _, runsInitd := SplitInitd(container.Command)
	sidecar := Sidecar{
		Profile:  profiles.Match(container.Name, container.Image),
		Injected: runsInitd && container.Command[0] == InjectedInitd && !slices.Contains(flags, "await"),
	}
	if sidecar.Profile == nil {
		if !sidecar.Injected && !slices.Contains(settings.Sidecars, container.Name) {
			return nil
		}
		sidecar.Profile = profile.Custom
	}
	sidecar.Port = declaredPort(flags, container.Env)
	sidecar.ReadsAnnotations = mountsAnnotations(pod, container)
	return &sidecar
}

func declaredPort(flags []string, env []corev1.EnvVar) int {
	var text string
	for _, variable := range env {
		if variable.Name == "INITD_PORT" {
			text = variable.Value
		}
	}
	for i, flag := range flags {
		if value, ok := strings.CutPrefix(flag, "--port="); ok {
			text = value
		} else if flag == "--port" && i+1 < len(flags) {
			text = flags[i+1]
		}
	}
	if port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16); err == nil {
		return int(port)
	}
	return 0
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
