//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// eachMethod runs a scenario with initd, and again with lastcall.dev/method: native.
func (r route) eachMethod(t *testing.T, name string, test func(*scenario)) {
	r.scenario(t, name, test)
	r.natively(t, name+" (method native)", test)
}

// likeNative adds the yardstick for supervision: the same pod with native sidecars, and no Lastcall.
// Its workload is the containers whose names start with "main".
func (r route) likeNative(t *testing.T, name string, test func(*scenario)) {
	r.eachMethod(t, name, test)
	r.nativeByHand(t, name, test)
}

// besideNative is likeNative for a scenario that the method native would only repeat.
func (r route) besideNative(t *testing.T, name string, test func(*scenario)) {
	r.scenario(t, name, test)
	r.nativeByHand(t, name, test)
}

func (r route) nativeByHand(t *testing.T, name string, test func(*scenario)) {
	r.byHand = true
	r.natively(t, name+" (native by hand)", test)
}

func (r route) natively(t *testing.T, name string, test func(*scenario)) {
	r.native = true
	r.scenario(t, name, func(s *scenario) {
		needsNative(s.T)
		test(s)
	})
}

// needsNative goes by what the shipped manifests do.
func needsNative(t *testing.T) {
	t.Helper()
	needs(t, 32, "native sidecars on every supported kubelet")
}

func nativeSidecars(pod *corev1.Pod) (native []string) {
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil {
			native = append(native, c.Name)
		}
	}
	return native
}

// wasCalled demands that the controller's call stopped a sidecar, unless the kubelet was to.
func (s *scenario) wasCalled(pod *corev1.Pod, sidecar string) {
	s.Helper()
	if !s.native {
		contains(s.T, s.log(pod, sidecar), "Kill from")
	} else if !slices.Contains(nativeSidecars(pod), sidecar) {
		s.Errorf("%s is not native", sidecar)
	}
}

// onlyInitd keeps a sidecar with an unknown entrypoint from being made native.
var onlyInitd = pods.Annotate(names.Method, "initd")

// leftAsItIs keeps initd out of a pod. With /standin for a command, the exit image cannot end it either.
var leftAsItIs = pods.Annotate(names.Method, "replace")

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
