package inject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/launch"
)

// previousInjection is what a fresh plan keeps of the injection that it replaces.
type previousInjection struct {
	// profiles and entrypoints describe sidecars that we might not know otherwise: the manifest was
	// made with other profiles, or the pod is a copy that has lost its annotations.
	profiles    profile.Set
	entrypoints map[string][]string

	// Other webhooks may have adjusted these to the cluster's rules, and will not get to do so again.
	image     string
	installer *corev1.Container
	volumes   []corev1.Volume
}

func readPrevious(pod *corev1.Pod, r record, known profile.Set) previousInjection {
	e := previousInjection{image: r.Image, entrypoints: map[string][]string{}, volumes: pod.Spec.Volumes}
	if i := slices.IndexFunc(pod.Spec.InitContainers, isInstaller); i >= 0 {
		e.installer = &pod.Spec.InitContainers[i]
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		if policy.InitdIn(c) != policy.InjectedInitd {
			continue
		}
		_, e.entrypoints[c.Name] = launch.Split(c.Command)
		// A stored manifest may wrap a container that only does work from a sidecar's image. That must not stay a sidecar.
		if known.Match(&pod.ObjectMeta, c) == nil && !known.SelectsImage(c.Image) && !slices.Contains(r.Named, c.Name) {
			e.profiles = append(e.profiles, profileOf(c))
		}
	}
	return e
}

// profileOf works back from an injected sidecar to as much of its profile as shows.
func profileOf(c *corev1.Container) *profile.Profile {
	config := settingsOf(c)
	p := &profile.Profile{
		Name: profile.Custom.Name, Containers: []string{c.Name},
		QuitURL: config.QuitURL, StopSignal: config.StopSignal,
		SignalGroup: config.SignalGroup, CarriesTraffic: config.CarriesTraffic, ExitsZeroOnCrash: config.RestartOnZero,
	}
	var urls []string
	for _, probe := range config.Readiness.Probes {
		urls = append(urls, probe.URLs...)
	}
	// A stored manifest may have the URL in its hook instead.
	if hook := ourPostStart(c); len(hook) > 2 {
		await, _, _, _ := launch.ParseAwait(hook[2:], func(string) string { return "" })
		urls = append(urls, await.URLs...)
	}
	if len(urls) > 0 {
		p.ReadyURL = urls[0]
	}
	return p
}

// settingsOf reads the flags and variables of an injected sidecar as initd gets them from the kubelet.
func settingsOf(c *corev1.Container) launch.Sidecar {
	var args []string
	for _, word := range c.Command[1:] {
		args = append(args, unescape(word))
	}
	variables := podspec.VariablesOf(c)
	return launch.ReadSidecar(args, func(name string) string { return unescape(variables(name)) })
}
