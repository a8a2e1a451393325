package inject

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// Preview is what an injection would do to a pod, for a person to review.
type Preview struct {
	Result
	// Pod is as the webhook would leave it.
	Pod *corev1.Pod
	// Order is that of spec.containers, if it changes.
	Order []string
}

// Hold is a sidecar that other containers wait for.
type Hold struct {
	Sidecar string `json:"sidecar"`
	// By is one of holdKinds.
	By string `json:"by"`
}

const (
	byWrapper      = "wrapper"
	byHook         = "hook"
	byStartupProbe = "startupProbe"
)

var holdKinds = []string{byWrapper, byHook, byStartupProbe}

// Describe puts it in plain words.
func (h Hold) Describe() string {
	return reason.WorkloadHeld.Say(h.Sidecar) + ", by a " + h.By
}

// Preview plans with no keys, which change nothing that it shows.
func (in Injector) Preview(pod *corev1.Pod) Preview {
	var preview Preview
	preview.Pod, preview.Result = in.wanted(pod, nil)
	clean, _ := undo(pod, in.Profiles)
	if order := podspec.Names(preview.Pod.Spec.Containers); !slices.Equal(order, podspec.Names(clean.Spec.Containers)) {
		preview.Order = order
	}
	return preview
}

// changesIn says what an injection has done to a pod.
func changesIn(pod *corev1.Pod, r record) (changes []string) {
	list := func(what string, containers []string) {
		if len(containers) > 0 {
			changes = append(changes, what+" "+strings.Join(containers, ", "))
		}
	}
	var wrapped, hooked []string
	for c := range podspec.AllContainers(pod) {
		if policy.RunsOurInitd(c.Command) {
			wrapped = append(wrapped, c.Name)
		}
		if _, ours := policy.OurPreStop(c); ours {
			hooked = append(hooked, c.Name)
		}
	}
	list("initContainers has the native sidecar", r.nativeIn(pod))
	if podspec.Find(pod.Spec.InitContainers, installerName) != nil {
		changes = append(changes, "the init container "+installerName+" brings initd")
	}
	list("initd runs the command of", wrapped)
	list("initd is the preStop hook of", hooked)
	// Anyone can write a record, so only names that the pod itself has go into the Event.
	for _, hold := range r.Holds {
		exists := podspec.Find(pod.Spec.Containers, hold.Sidecar) != nil || podspec.Find(pod.Spec.InitContainers, hold.Sidecar) != nil
		if exists && slices.Contains(holdKinds, hold.By) {
			changes = append(changes, hold.Describe())
		}
	}
	if len(r.Moves) > 0 {
		list("spec.containers has the new order", podspec.Names(pod.Spec.Containers))
	}
	var annotations, initContainers []string
	for _, change := range r.Edits {
		if _, present := pod.Annotations[change.Annotation]; present {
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
	return when(choice.Reason == reason.PullFails, choice.Subject)
}
