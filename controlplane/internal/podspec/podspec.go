// Package podspec answers plain questions about a pod and its containers. It knows nothing of Lastcall.
package podspec

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Index returns the place of the container with that name, or -1.
func Index(containers []corev1.Container, name string) int {
	for i := range containers {
		if containers[i].Name == name {
			return i
		}
	}
	return -1
}

// Find returns the container with that name, or nil.
func Find(containers []corev1.Container, name string) *corev1.Container {
	if i := Index(containers, name); i >= 0 {
		return &containers[i]
	}
	return nil
}

// Names lists the names of containers.
func Names(containers []corev1.Container) []string {
	list := make([]string, len(containers))
	for i := range containers {
		list[i] = containers[i].Name
	}
	return list
}

// AllContainers yields the init containers, and then the ordinary ones.
func AllContainers(pod *corev1.Pod) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// PostStart returns a container's hook of that kind, or nil.
func PostStart(c *corev1.Container) *corev1.LifecycleHandler {
	if c.Lifecycle == nil {
		return nil
	}
	return c.Lifecycle.PostStart
}

// PreStop returns a container's hook of that kind, or nil.
func PreStop(c *corev1.Container) *corev1.LifecycleHandler {
	if c.Lifecycle == nil {
		return nil
	}
	return c.Lifecycle.PreStop
}

// StatusOf returns the zero status for a container that has none yet.
func StatusOf(statuses []corev1.ContainerStatus, name string) corev1.ContainerStatus {
	for i := range statuses {
		if statuses[i].Name == name {
			return statuses[i]
		}
	}
	return corev1.ContainerStatus{}
}

// CannotPull reports whether the kubelet has failed to get a container's image.
func CannotPull(status corev1.ContainerStatus) bool {
	waiting := status.State.Waiting
	return waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"}, waiting.Reason)
}

// IsNative reports whether an init container is a native sidecar.
func IsNative(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// SharesProcesses reports whether the pod's containers can see and signal each other's processes.
func SharesProcesses(pod *corev1.Pod) bool {
	return pod.Spec.HostPID || pod.Spec.ShareProcessNamespace != nil && *pod.Spec.ShareProcessNamespace
}

// VariablesOf looks up the variables whose values are in the spec.
func VariablesOf(container *corev1.Container) func(name string) string {
	return func(name string) string {
		for _, variable := range slices.Backward(container.Env) {
			if variable.Name == name {
				return variable.Value
			}
		}
		return ""
	}
}

// JobOf names the Job that owns a pod, or returns "".
func JobOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" && owner.APIVersion == "batch/v1" {
		return owner.Name
	}
	return ""
}
