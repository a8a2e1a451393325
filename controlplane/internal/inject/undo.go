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
		if runsOurInitd(c.Command) || slices.ContainsFunc(c.VolumeMounts, isOurMount) {
			return true
		}
	}
	return false
}

func unwrap(c *corev1.Container, r record) {
	hook, hooked := ourPreStop(c)
	if runsOurInitd(c.Command) || slices.ContainsFunc(c.VolumeMounts, isOurMount) {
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

func runsOurInitd(command []string) bool {
	return len(command) > 0 && command[0] == policy.InjectedPath
}

// isOurVariable also knows INITD_READINESS, which stored manifests have in place of the flag.
func isOurVariable(variable corev1.EnvVar) bool {
	return variable.Name == "INITD_READINESS" || exposes(variable, podUIDVariable) || exposes(variable, podIPVariable)
}

func exposes(variable, ours corev1.EnvVar) bool {
	return variable.Name == ours.Name && reflect.DeepEqual(variable.ValueFrom, ours.ValueFrom)
}
