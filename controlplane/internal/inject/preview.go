package inject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Preview is what an injection would do to a pod, for a person to review.
type Preview struct {
	Result
	// Pod is as the webhook would leave it.
	Pod   *corev1.Pod
	Holds []Hold
	// Order is that of spec.containers, if it changes.
	Order []string
}

// Hold is a sidecar that other containers wait for.
type Hold struct {
	Sidecar string `json:"sidecar"`
	// By is "wrapper", "hook" or "startupProbe".
	By string `json:"by"`
}

// Preview plans with no keys, which change nothing that it shows.
func (in Injector) Preview(pod *corev1.Pod) Preview {
	var preview Preview
	preview.Pod, preview.Result = in.wanted(pod, nil)
	preview.Holds = holdsIn(preview.Pod)
	clean, _ := undo(pod, in.Profiles)
	if order := namesOf(preview.Pod.Spec.Containers); !slices.Equal(order, namesOf(clean.Spec.Containers)) {
		preview.Order = order
	}
	return preview
}

func holdsIn(pod *corev1.Pod) (holds []Hold) {
	add := func(hold Hold) {
		if !slices.Contains(holds, hold) {
			holds = append(holds, hold)
		}
	}
	_, native, _ := ChoiceOf(pod)
	for c := range allContainers(pod) {
		awaited, _ := WaitsFor(c)
		for _, sidecar := range awaited {
			add(Hold{sidecar, "wrapper"})
		}
		switch isNative := slices.Contains(native, c.Name); {
		case isNative && c.StartupProbe != nil:
			add(Hold{c.Name, "startupProbe"})
		case isNative && postStart(c) != nil, HoldsByHook(c):
			add(Hold{c.Name, "hook"})
		}
	}
	return holds
}

// FailingPodOf returns the FailingPod that the webhook knew of when it admitted a pod, as far as its record shows.
func FailingPodOf(admitted *corev1.Pod) string {
	choice, _, _ := ChoiceOf(admitted)
	return when(choice.Reason == pullFails, choice.Subject)
}
