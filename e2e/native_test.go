//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
)

// likeNative plays a scenario twice: with Lastcall, and with native sidecars, which are the yardstick
// for supervision. The workload is the containers whose names start with "main".
func (r route) likeNative(t *testing.T, name string, play func(*stage)) {
	r.scenario(t, name, play)
	r.native = true
	r.scenario(t, name+" (native)", func(s *stage) {
		needs(s.T, 29, "native sidecars")
		play(s)
	})
}

func makeNative(pod *corev1.Pod) {
	optOut(pod)
	pod.Annotations[pods.Native] = "true"
	isSidecar := func(c corev1.Container) bool { return !strings.HasPrefix(c.Name, "main") }
	for _, c := range pod.Spec.Containers {
		if isSidecar(c) {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		}
	}
	pod.Spec.Containers = slices.DeleteFunc(pod.Spec.Containers, isSidecar)
}

// script has a container run a shell script, in which the kubelet expands nothing.
func script(text string) func(*corev1.Container) {
	return func(c *corev1.Container) { c.Command = []string{"sh", "-c", strings.ReplaceAll(text, "$", "$$")} }
}

// shell adds a workload container that runs a script.
func shell(name, text string, edits ...func(*corev1.Container)) pods.Option {
	c := pods.Standin(name, "")
	for _, edit := range append(edits, script(text)) {
		edit(&c)
	}
	return pods.With(c)
}

func preStop(hook corev1.LifecycleHandler) func(*corev1.Container) {
	return func(c *corev1.Container) { c.Lifecycle = &corev1.Lifecycle{PreStop: &hook} }
}

func terminationGrace(seconds int64) pods.Option {
	return func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = &seconds }
}
