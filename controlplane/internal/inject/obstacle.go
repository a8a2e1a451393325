package inject

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
)

// obstacle says why a pod could not run with what we would add, or returns "".
func obstacle(pod *corev1.Pod) string {
	if mayRunOnWindows(&pod.Spec) {
		return "initd runs only on Linux, and the pod may run on Windows; if it never does, set spec.os.name to linux"
	}
	for _, volume := range pod.Spec.Volumes {
		if isOurVolume(volume.Name) {
			return fmt.Sprintf("the pod uses the volume name %s, which we need; rename it", volume.Name)
		}
	}
	for c := range podspec.AllContainers(pod) {
		if len(c.Name) > validation.DNS1123LabelMaxLength { // the API server checks that only after us, and we repeat each name
			return "the name of a container is too long; shorten it"
		}
		if c.Name == installerName {
			return fmt.Sprintf("the pod uses the container name %s, which we need; rename it", c.Name)
		}
		for _, mount := range c.VolumeMounts {
			if strings.HasPrefix(path.Join("/", mount.MountPath)+"/", mountRoot+"/") {
				return fmt.Sprintf("the pod mounts a volume in %s, which we need; move it", mountRoot)
			}
		}
	}
	return ""
}

// mayRunOnWindows takes any mention of Windows seriously, unless the pod is pinned to Linux.
func mayRunOnWindows(spec *corev1.PodSpec) bool {
	if spec.OS != nil {
		return spec.OS.Name != corev1.Linux
	}
	var selector []corev1.NodeSelectorRequirement
	for key, value := range spec.NodeSelector {
		selector = append(selector, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
	}
	required, preferred := nodeAffinityTerms(spec)
	pinned := func(term corev1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(term.MatchExpressions, demandsLinux)
	}
	if slices.ContainsFunc(selector, demandsLinux) || len(required) > 0 && all(required, pinned) {
		return false
	}

	for _, term := range slices.Concat(required, preferred) {
		selector = append(selector, term.MatchExpressions...)
	}
	toleratesWindows := func(t corev1.Toleration) bool { return namesWindows(t.Key) || namesWindows(t.Value) }
	return slices.ContainsFunc(selector, asksForWindows) || slices.ContainsFunc(spec.Tolerations, toleratesWindows) ||
		hasWindowsOptions(spec)
}

func nodeAffinityTerms(spec *corev1.PodSpec) (required, preferred []corev1.NodeSelectorTerm) {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil, nil
	}
	affinity := spec.Affinity.NodeAffinity
	if affinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		required = affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	for _, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		preferred = append(preferred, term.Preference)
	}
	return required, preferred
}

func isOSLabel(key string) bool { return key == corev1.LabelOSStable || key == "beta.kubernetes.io/os" }

func demandsLinux(r corev1.NodeSelectorRequirement) bool {
	if !isOSLabel(r.Key) {
		return false
	}
	if r.Operator == corev1.NodeSelectorOpNotIn {
		return slices.Contains(r.Values, string(corev1.Windows))
	}
	return r.Operator == corev1.NodeSelectorOpIn && slices.Equal(r.Values, []string{string(corev1.Linux)})
}

func asksForWindows(r corev1.NodeSelectorRequirement) bool {
	switch r.Operator {
	case corev1.NodeSelectorOpNotIn:
		return isOSLabel(r.Key) && slices.Contains(r.Values, string(corev1.Linux))
	case corev1.NodeSelectorOpDoesNotExist:
		return false
	}
	return namesWindows(r.Key) || slices.ContainsFunc(r.Values, namesWindows)
}

// namesWindows also finds node.kubernetes.io/windows-build, and a node pool called windows-2022.
func namesWindows(text string) bool {
	return strings.Contains(strings.ToLower(text), string(corev1.Windows))
}

func hasWindowsOptions(spec *corev1.PodSpec) bool {
	if spec.SecurityContext != nil && spec.SecurityContext.WindowsOptions != nil {
		return true
	}
	return slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool {
		return c.SecurityContext != nil && c.SecurityContext.WindowsOptions != nil
	})
}

func all(terms []corev1.NodeSelectorTerm, holds func(corev1.NodeSelectorTerm) bool) bool {
	return !slices.ContainsFunc(terms, func(term corev1.NodeSelectorTerm) bool { return !holds(term) })
}
