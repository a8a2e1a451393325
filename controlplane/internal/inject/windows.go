package inject

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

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
