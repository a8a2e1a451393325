package inject

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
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

// Describe puts it in plain words.
func (h Hold) Describe() string {
	return "the workload is held until " + h.Sidecar + " is ready, by a " + h.By
}

// Preview plans with no keys, which change nothing that it shows.
func (in Injector) Preview(pod *corev1.Pod) Preview {
	var preview Preview
	preview.Pod, preview.Result = in.wanted(pod, nil)
	preview.Holds = holdsIn(preview.Pod)
	clean, _ := undo(pod, in.Profiles)
	if order := podspec.Names(preview.Pod.Spec.Containers); !slices.Equal(order, podspec.Names(clean.Spec.Containers)) {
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
	for c := range podspec.AllContainers(pod) {
		awaited, _ := WaitsFor(c)
		for _, sidecar := range awaited {
			add(Hold{sidecar, "wrapper"})
		}
		switch isNative := slices.Contains(native, c.Name); {
		case isNative && c.StartupProbe != nil:
			add(Hold{c.Name, "startupProbe"})
		case isNative && podspec.PostStart(c) != nil, HoldsByHook(c):
			add(Hold{c.Name, "hook"})
		}
	}
	return holds
}

// changesIn says what an injection has done to a pod.
func changesIn(pod *corev1.Pod) (changes []string) {
	list := func(what string, containers []string) {
		if len(containers) > 0 {
			changes = append(changes, what+" "+strings.Join(containers, ", "))
		}
	}
	var wrapped, hooked []string
	for c := range podspec.AllContainers(pod) {
		if runsOurInitd(c.Command) {
			wrapped = append(wrapped, c.Name)
		}
		if hook := podspec.PreStop(c); hook != nil && hook.Exec != nil && runsOurInitd(hook.Exec.Command) {
			hooked = append(hooked, c.Name)
		}
	}
	_, native, _ := ChoiceOf(pod)
	list("initContainers has the native sidecar", native)
	if podspec.Find(pod.Spec.InitContainers, installerName) != nil {
		changes = append(changes, "the init container "+installerName+" brings initd")
	}
	list("initd runs the command of", wrapped)
	list("initd is the preStop hook of", hooked)
	for _, hold := range holdsIn(pod) {
		changes = append(changes, hold.Describe())
	}
	r, _ := readRecord(pod)
	if len(r.Moves) > 0 {
		list("spec.containers has the new order", podspec.Names(pod.Spec.Containers))
	}
	var annotations, initContainers []string
	for _, change := range r.Edits {
		if _, present := pod.Annotations[change.Annotation]; present { // anyone can write a record, but not just any key
			annotations = append(annotations, change.Annotation)
		} else if podspec.Find(pod.Spec.InitContainers, change.InitContainer) != nil {
			initContainers = append(initContainers, change.InitContainer)
		}
	}
	list("initd's port is in the skip list of", slices.Compact(initContainers))
	list("Lastcall has set", slices.Compact(annotations))
	return changes
}

// FailingPodOf returns the FailingPod that the webhook knew of when it admitted a pod, as far as its record shows.
func FailingPodOf(admitted *corev1.Pod) string {
	choice, _, _ := ChoiceOf(admitted)
	return when(choice.Reason == pullFails, choice.Subject)
}
