package policy

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"

	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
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
	// Selected is set if the profile makes the container a sidecar, and does not only describe its image.
	Selected bool
	Initd    Initd
	// ReadsAnnotations is set if the container mounts the pod's annotations.
	ReadsAnnotations bool
	// Outlives is set if we told its initd to wait for other containers, when the pod is cut short.
	Outlives bool
	// ExitsZero is set if it is certain to when it is signalled.
	ExitsZero bool
	// HasPreStop is set for a hook of its own. Ours only orders a deletion, so a signal may skip it.
	HasPreStop, HasProbe bool
	// ExitFit and MountsOneKey say whether the exit image can be rehearsed. AlwaysPulls is set if each run of it is a pull.
	ExitFit                   exitimage.Fit
	MountsOneKey, AlwaysPulls bool
	// Port is 0 if initd chooses its own, from FirstPort on.
	Port, FirstPort int
	// whySuspected says why a container that nobody has named may be a sidecar. It is known only once another has exited.
	whySuspected string
}

// recentSidecars lets pods share a Sidecar, since nearly every container is like many others.
var recentSidecars = lru.New(1024)

func share(sidecar Sidecar) *Sidecar {
	if known, found := recentSidecars.Get(sidecar); found {
		return known.(*Sidecar)
	}
	recentSidecars.Add(sidecar, &sidecar)
	return &sidecar
}

// Ports lists where the sidecar's initd may be listening.
func (s *Sidecar) Ports() []int {
	if s.Port != 0 {
		return []int{s.Port}
	}
	return names.PortsFrom(s.FirstPort)
}

// describeSidecar is for every container, because a change to its namespace may make it a sidecar.
func describeSidecar(pod *corev1.Pod, container *corev1.Container, profiles profile.Set, volumes volumeKinds) Sidecar {
	config := ReadInitd(container)
	sidecar := Sidecar{
		Profile: profiles.Match(&pod.ObjectMeta, container), Initd: InitdIn(container),
		Port: config.Port, FirstPort: config.FirstPort, ReadsAnnotations: volumes.mountsAnnotations(container),
		ExitFit: exitimage.FitOf(container), MountsOneKey: volumes.mountsOneKey(container),
		AlwaysPulls: container.ImagePullPolicy == corev1.PullAlways,
		HasPreStop:  hasOwnPreStop(container),
		HasProbe:    container.ReadinessProbe != nil || container.StartupProbe != nil,
	}
	sidecar.Outlives = sidecar.Initd == InjectedInitd && len(config.Outlive) > 0
	sidecar.Selected = sidecar.Profile != nil
	if !sidecar.Selected {
		custom := profile.Custom
		if config.CarriesTraffic {
			custom = profile.CustomProxy
		}
		sidecar.Profile = cmp.Or(profiles.ByImage(container.Image), custom)
	}
	sidecar.ExitsZero = sidecar.Profile != profile.Custom && exitsZero(pod, container, profiles)
	return sidecar
}

// commandPastAwait returns a container's command and args, less any `initd await` before them. That takes no call,
// and we put it before a workload, so it must never pass for the initd of a sidecar.
func commandPastAwait(container *corev1.Container) []string {
	command := slices.Concat(container.Command, container.Args)
	for launch.RunsInitd(command) && len(command) > 1 && command[1] == launch.AwaitCommand {
		_, command = launch.Split(command)
	}
	return command
}

// ReadInitd returns as much of the settings of a container's initd as the spec shows, if it has one.
func ReadInitd(container *corev1.Container) launch.Sidecar {
	var args []string
	if command := commandPastAwait(container); launch.RunsInitd(command) {
		args = command[1:]
	}
	isForInitd := func(variable corev1.EnvVar) bool { return strings.HasPrefix(variable.Name, launch.VariablePrefix) }
	if len(args) == 0 && !slices.ContainsFunc(container.Env, isForInitd) {
		return launch.NewSidecar() // which spares most containers the parser
	}
	return launch.ReadSidecar(args, podspec.VariablesOf(container))
}

// RunsOurInitd reports whether a command starts the copy of initd that the webhook adds.
func RunsOurInitd(command []string) bool {
	return len(command) > 0 && command[0] == InjectedPath
}

// InitdIn tells what kind of initd a container has, whatever its role.
func InitdIn(container *corev1.Container) Initd {
	switch command := commandPastAwait(container); {
	case RunsOurInitd(container.Command) && RunsOurInitd(command):
		return InjectedInitd
	case launch.RunsInitd(command):
		return DeclaredInitd
	}
	return UnknownInitd
}

// OurPreStop reports false unless the container's preStop hook is one that we added.
func OurPreStop(c *corev1.Container) (launch.PreStop, bool) {
	hook := podspec.PreStop(c)
	if hook == nil || hook.Exec == nil || !RunsOurInitd(hook.Exec.Command) || len(hook.Exec.Command) < 2 {
		return launch.PreStop{}, false
	}
	config, err := launch.ParsePreStop(hook.Exec.Command[2:])
	return config, hook.Exec.Command[1] == launch.PreStopCommand && err == nil
}

func hasOwnPreStop(c *corev1.Container) bool {
	if hook, ours := OurPreStop(c); ours {
		return !hook.Then.IsZero()
	}
	return podspec.PreStop(c) != nil
}

// volumeKinds names the pod's volumes that hold its annotations, and those that hold keys.
type volumeKinds struct{ annotations, keys sets.Set[string] }

func kindsOfVolumes(pod *corev1.Pod) volumeKinds {
	isAnnotations := func(item corev1.DownwardAPIVolumeFile) bool {
		return item.FieldRef != nil && item.FieldRef.FieldPath == "metadata.annotations"
	}
	kinds := volumeKinds{sets.New[string](), sets.New[string]()}
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case v.DownwardAPI != nil && slices.ContainsFunc(v.DownwardAPI.Items, isAnnotations):
			kinds.annotations.Insert(v.Name)
		case v.Secret != nil || v.ConfigMap != nil || v.Projected != nil:
			kinds.keys.Insert(v.Name)
		}
	}
	return kinds
}

func (k volumeKinds) mountsAnnotations(c *corev1.Container) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return k.annotations.Has(m.Name) })
}

// mountsOneKey reports whether a container could not start again if a key had gone. The kubelet makes any other subPath anew.
func (k volumeKinds) mountsOneKey(c *corev1.Container) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return hasSubPath(m) && k.keys.Has(m.Name) })
}

// OwnNativeSidecar returns the first native sidecar that is no proxy, or -1. The kubelet stops it only once every ordinary
// container has ended, so it outlives an ordinary proxy.
func OwnNativeSidecar(pod *corev1.Pod, profiles profile.Set) int {
	for i := range pod.Spec.InitContainers {
		c := &pod.Spec.InitContainers[i]
		if !podspec.IsNative(c) {
			continue
		}
		if known := profiles.Match(&pod.ObjectMeta, c); known == nil || !known.CarriesTraffic {
			return i
		}
	}
	return -1
}
