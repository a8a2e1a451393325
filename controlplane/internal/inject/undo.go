package inject

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
)

// undo returns the pod without our changes, whichever release made them. That is pod itself if it has none.
//
// Our containers, volumes, variables and hooks are recognised by their names. The rest needs the record. With
// none, a sidecar keeps its spelt-out entrypoint and its place in the list, which do it no harm.
func undo(pod *corev1.Pod, profiles profile.Set) (*corev1.Pod, previousInjection) {
	if !looksInjected(pod) {
		return pod, previousInjection{}
	}
	r, recorded := readRecord(pod)
	kept := readPrevious(pod, r, profiles)
	clean := pod.DeepCopy()
	delete(clean.Annotations, names.Injected)

	if !recorded {
		unskipPorts(clean, profiles)
	}
	for _, change := range slices.Backward(r.Edits) {
		change.revert(clean)
	}
	for _, change := range slices.Backward(r.Moves) {
		change.revert(clean)
	}
	undoNative(clean, r)
	clean.Spec.ImagePullSecrets = slices.DeleteFunc(clean.Spec.ImagePullSecrets, func(secret corev1.LocalObjectReference) bool {
		return slices.Contains(r.PullSecrets, secret.Name)
	})
	clean.Spec.InitContainers = slices.DeleteFunc(clean.Spec.InitContainers, isInstaller)
	// Init containers too: a mesh may have made a native sidecar of a proxy that we had wrapped.
	stillMounted := map[string]bool{}
	for c := range podspec.AllContainers(clean) {
		unwrap(c, r)
		for _, mount := range c.VolumeMounts {
			stillMounted[mount.Name] = true
		}
	}
	clean.Spec.Volumes = slices.DeleteFunc(clean.Spec.Volumes, func(v corev1.Volume) bool {
		return isOurVolume(v.Name) && !stillMounted[v.Name]
	})
	return clean, kept
}

func looksInjected(pod *corev1.Pod) bool {
	if _, recorded := pod.Annotations[names.Injected]; recorded {
		return true
	}
	for c := range podspec.AllContainers(pod) {
		if policy.RunsOurInitd(c.Command) || slices.ContainsFunc(c.VolumeMounts, isOurMount) {
			return true
		}
	}
	return false
}

func unwrap(c *corev1.Container, r record) {
	hook, hooked := policy.OurPreStop(c)
	if policy.RunsOurInitd(c.Command) || slices.ContainsFunc(c.VolumeMounts, isOurMount) {
		// A container with our preStop hook got no variable from us, but may run an initd of its own.
		if !hooked {
			c.Env = slices.DeleteFunc(c.Env, isOurVariable)
		}
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, isOurMount)
		c.Command, c.Args = withoutOurInitd(c.Command), withoutOurInitd(c.Args)
		if slices.Equal(c.Command, r.Entrypoints[c.Name]) {
			c.Command = nil
		}
	}
	if hooked {
		c.Lifecycle.PreStop = restoreHook(hook.Then)
	}
	if ourPostStart(c) != nil {
		c.Lifecycle.PostStart = nil
	}
	if slices.Contains(r.Lifecycles, c.Name) && c.Lifecycle != nil && *c.Lifecycle == (corev1.Lifecycle{}) {
		c.Lifecycle = nil
	}
}

// withoutOurInitd looks past the first word, because another webhook may have put a wrapper of its own before ours.
func withoutOurInitd(words []string) []string {
	start := slices.Index(words, policy.InjectedPath)
	if start < 0 || !slices.Contains(words[start:], "--") {
		return words
	}
	_, child := launch.Split(words[start:])
	return slices.Concat(words[:start], child)
}

// isOurVariable also knows INITD_READINESS, which stored manifests have in place of the flag.
func isOurVariable(variable corev1.EnvVar) bool {
	return variable.Name == "INITD_READINESS" || exposes(variable, podUIDVariable) || exposes(variable, podIPVariable)
}

func exposes(variable, ours corev1.EnvVar) bool {
	return variable.Name == ours.Name && reflect.DeepEqual(variable.ValueFrom, ours.ValueFrom)
}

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
