package inject

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// Note is something that a pod's author should be told.
type Note struct {
	Reason  policy.Reason
	Message string
}

// Notes are for a pod that has been admitted. The webhook had no pod yet to put an Event on.
func (in Injector) Notes(pod *corev1.Pod) (notes []Note) {
	add := func(reason policy.Reason, messages ...string) {
		for _, message := range messages {
			notes = append(notes, Note{reason, message})
		}
	}
	wanted, result := in.wanted(pod, nil)
	add(policy.NotWrapped, result.NotWrapped...)
	if result.Decision == Injected && result.Choice.Method == policy.MethodInitd && holdWasLost(pod, wanted) {
		add(policy.NotWrapped, lostHoldWarning)
	}
	choice, native, injected := ChoiceOf(pod)
	if injected {
		add(policy.EntrypointGuessed, result.Guesses...)
	}
	if pod.Status.Phase != corev1.PodPending {
		return notes // so that a replica that starts does not say it again of every pod
	}
	if injected {
		add(policy.MethodChosen, choice.String())
	}
	for _, name := range native {
		if !IsNative(&pod.Spec.InitContainers[indexOf(pod.Spec.InitContainers, name)]) {
			add(policy.NotWrapped, name+" blocks the pod, because another webhook removed its restartPolicy after our last pass; "+
				"update that webhook, or set the chart value nativeSidecars to false")
		}
	}
	if image, failed := CannotPullInitd(pod); failed {
		add(policy.CannotPullInitd, fmt.Sprintf("the pod cannot start, because its node cannot pull %.200q, which holds initd; "+
			"let this namespace pull it, or name a pull Secret in the chart value webhook.imagePullSecrets", image))
	}
	return notes
}

// CannotPullInitd returns our image, if that is what keeps the pod from starting.
func CannotPullInitd(pod *corev1.Pod) (image string, failed bool) {
	cannotPull := func(status corev1.ContainerStatus) bool {
		waiting := status.State.Waiting
		return waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"}, waiting.Reason)
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if status.Name == installerName && cannotPull(status) {
			return status.Image, true
		}
	}
	// An image volume that fails shows on the containers that mount it.
	for _, volume := range pod.Spec.Volumes {
		if volume.Name != binMount.Name || volume.Image == nil {
			continue
		}
		return volume.Image.Reference, slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
			return cannotPull(status) && strings.Contains(status.State.Waiting.Message, volume.Image.Reference)
		})
	}
	return "", false
}
