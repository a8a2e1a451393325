//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/meshes"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// route is a mesh, and the way in which initd gets into its pods.
type route struct {
	mesh    pods.Mesh
	order   cluster.Order
	swapped bool
	// native has the kubelet run the sidecars, in place of initd. The webhook makes them so, unless the pod does it byHand.
	native, byHand bool
	// bare has no initd at all.
	bare    bool
	options []pods.Option
	// real is set in place of the stand-in's order.
	real meshes.Mesh
}

var (
	unmeshed        = route{}
	injectedIstio   = route{mesh: pods.Istio, order: cluster.MeshFirst}
	injectedLinkerd = route{mesh: pods.Linkerd, order: cluster.MeshLast}
	fastPath        = route{mesh: pods.Istio, order: cluster.MeshLast, options: []pods.Option{pods.Annotate(names.WrapWorkload, "true")}}
	// Here the controller's call passes through the proxy, as it does under a mesh's default policy.
	swappedIstio = route{mesh: pods.Istio, order: cluster.MeshFirst, swapped: true, options: []pods.Option{
		pods.Annotate(pods.ProxyImage, pods.Istio.SwappedImage()), pods.Proxy("-permissive"),
	}}
)

// scenario has a namespace to itself. Pods are known by the name of the Job or pod that it made.
type scenario struct {
	*testing.T
	route
	namespace string
	// folder is where the plugin runs, once it has.
	folder string
}

func (r route) newScenario(t *testing.T) *scenario {
	t.Helper()
	if r.real != nil {
		namespace, err := r.real.Namespace(t.Context())
		must(t, err)
		return r.in(t, namespace)
	}
	var labels map[string]string
	if r.mesh != "" {
		labels = cluster.Meshed(r.mesh, r.order)
	}
	namespace, err := kube.Namespace(t.Context(), "scenario", labels)
	must(t, err)
	return r.in(t, namespace)
}

// in takes over a namespace that has just been made.
func (r route) in(t *testing.T, namespace string) *scenario {
	t.Cleanup(func() {
		if t.Failed() {
			events, _ := cluster.Run(nil, "kubectl", "-n", namespace, "get", "pods,events")
			logs, _ := cluster.Run(nil, "kubectl", "-n", namespace, "logs", "-l", "scenario", "--all-containers", "--prefix",
				"--ignore-errors")
			t.Log(events + logs)
		}
		_ = kube.CoreV1().Pods(namespace).DeleteCollection(context.Background(),
			metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}, metav1.ListOptions{})
		must(t, kube.CoreV1().Namespaces().Delete(context.Background(), namespace, metav1.DeleteOptions{}))
	})
	return &scenario{T: t, route: r, namespace: namespace}
}

// scenario runs test in a namespace of its own, beside the other scenarios.
func (r route) scenario(t *testing.T, name string, test func(*scenario)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(r.newScenario(t))
	})
}

// work is a workload container that fails unless it has its proxy from start to end.
func (s *scenario) work(name, flags string) pods.Option {
	if s.swapped || s.byHand || s.bare {
		flags += " -await-proxy" // nothing holds the workload back on this route
	}
	return pods.Work(name, "-proxy="+s.mesh.Admin()+" "+flags)
}

func (s *scenario) spec(name string, options ...pods.Option) *corev1.Pod {
	pod := pods.New(name, slices.Concat(s.options, options)...)
	pods.Label("scenario", name)(pod)
	if s.byHand {
		makeNative(pod)
	} else if s.native {
		pod.Annotations[names.Method] = "native"
	}
	return pod
}

func (s *scenario) job(name string, options ...pods.Option) {
	s.Helper()
	_, err := kube.BatchV1().Jobs(s.namespace).Create(s.Context(), pods.Job(s.spec(name, options...)), metav1.CreateOptions{})
	must(s.T, err)
}

func (s *scenario) pod(name string, options ...pods.Option) *corev1.Pod {
	s.Helper()
	pod, err := kube.CoreV1().Pods(s.namespace).Create(s.Context(), s.spec(name, options...), metav1.CreateOptions{})
	must(s.T, err)
	return pod
}

func (s *scenario) await(name, what string, condition func(*corev1.Pod) bool) *corev1.Pod {
	s.Helper()
	pod, err := kube.AwaitPod(s.Context(), s.namespace, metav1.ListOptions{LabelSelector: "scenario=" + name}, condition)
	if err != nil {
		s.Fatalf("waiting for %s %s: %v", name, what, err)
	}
	return pod
}

func (s *scenario) running(name string) *corev1.Pod {
	s.Helper()
	return s.await(name, "to run", func(pod *corev1.Pod) bool {
		return pod.Status.PodIP != "" && len(pod.Status.ContainerStatuses) > 0 &&
			!slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running == nil })
	})
}

// working returns the pod of "job" once its container "main", which was started -announce, is past the hold.
func (s *scenario) working() *corev1.Pod {
	s.Helper()
	pod := s.running("job")
	eventually(s.T, func() error { return has(s.log(pod, "main"), pods.Working) })
	return pod
}

func (s *scenario) exited(name, container string) *corev1.Pod {
	s.Helper()
	pod := s.await(name, "to have "+container+" exit", func(pod *corev1.Pod) bool {
		return pods.Status(pod, container).State.Terminated != nil
	})
	// An old kubelet may remove a deleted pod's containers before it has read their exit codes. It then reports 137.
	if kube.Minor < 27 && pod.DeletionTimestamp != nil && pods.Status(pod, container).State.Terminated.Reason == "ContainerStatusUnknown" {
		skip(s.T, "the kubelet has lost the exit code of "+container)
	}
	return pod
}

// release lets a workload that was started -until-released finish, and its twin.
func (s *scenario) release(name string) {
	s.Helper()
	s.kubectl("annotate", "pods", "-l", "scenario in ("+name+","+twinOf(name)+")", "release=now")
}

// codes maps containers to exit codes.
type codes map[string]int32

// ends demands the phase, and exit code 0 of every container that is not in want.
func (s *scenario) ends(name string, phase corev1.PodPhase, want codes) *corev1.Pod {
	s.Helper()
	pod := s.await(name, "to end", pods.Final)
	if s.native && len(nativeSidecars(pod)) == 0 {
		s.Errorf("%s has no native sidecar", name)
	}
	if pod.Status.Phase != phase {
		s.Errorf("%s is %s, want %s", name, pod.Status.Phase, phase)
	}
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.State.Terminated; ended == nil || ended.ExitCode != want[status.Name] {
			s.Errorf("%s ended as %v, want exit code %d", status.Name, &status.State, want[status.Name])
		}
		if before := status.LastTerminationState.Terminated; before != nil && before.ExitCode == pods.LostProxy {
			s.Errorf("an earlier run of %s lost its proxy", status.Name)
		}
	}
	return pod
}

// failsWith demands that the workload has ended with that code, and each sidecar with initd too.
func (s *scenario) failsWith(name string, code int32, sidecars ...string) *corev1.Pod {
	s.Helper()
	want := codes{"main": code}
	if s.mesh != "" && !s.bare {
		want[s.mesh.Proxy()] = code
	}
	for _, sidecar := range sidecars {
		want[sidecar] = code
	}
	return s.ends(name, corev1.PodFailed, want)
}

func (s *scenario) succeeds(name string) *corev1.Pod {
	s.Helper()
	return s.ends(name, corev1.PodSucceeded, nil)
}

// stillRuns shows that a container was passed over, and not merely that we looked too soon: it first
// has the controller finish a pod that came later.
func (s *scenario) stillRuns(pod *corev1.Pod, container string) {
	s.Helper()
	later := s.newScenario(s.T)
	later.job("later", later.work("main", ""))
	later.succeeds("later")
	now, err := kube.CoreV1().Pods(s.namespace).Get(s.Context(), pod.Name, metav1.GetOptions{})
	must(s.T, err)
	if status := pods.Status(now, container); status.State.Running == nil || status.RestartCount > 0 {
		s.Errorf("%s is %v after %d restarts; want it undisturbed", container, &status.State, status.RestartCount)
	}
}

func (s *scenario) kubectl(args ...string) string {
	s.Helper()
	return run(s.T, append([]string{"kubectl", "-n", s.namespace}, args...)...)
}

func (s *scenario) log(pod *corev1.Pod, container string) string {
	s.Helper()
	return s.kubectl("logs", pod.Name, "-c", container)
}

// events returns Lastcall's Events with that reason, or with any if it is empty.
func (s *scenario) events(pod *corev1.Pod, reason string) []corev1.Event {
	s.Helper()
	list, err := kube.CoreV1().Events(s.namespace).List(s.Context(),
		metav1.ListOptions{FieldSelector: "source=lastcall,involvedObject.uid=" + string(pod.UID)})
	must(s.T, err)
	return slices.DeleteFunc(list.Items, func(e corev1.Event) bool { return reason != "" && e.Reason != reason })
}

// event waits for an Event, and demands that there is only one.
func (s *scenario) event(pod *corev1.Pod, reason string) corev1.Event {
	s.Helper()
	var found []corev1.Event
	eventually(s.T, func() error {
		found = s.events(pod, reason)
		if len(found) == 0 {
			return fmt.Errorf("%s has no %s Event", pod.Name, reason)
		}
		return nil
	})
	if len(found) > 1 {
		s.Errorf("%s has %d %s Events, want one", pod.Name, len(found), reason)
	}
	return found[0]
}

// hears waits for an Event with that reason and those words.
func (s *scenario) hears(pod *corev1.Pod, reason, words string) {
	s.Helper()
	eventually(s.T, func() error {
		var said strings.Builder
		for _, event := range s.events(pod, reason) {
			said.WriteString(event.Message + "\n")
		}
		return has(said.String(), words)
	})
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if err := has(text, want); err != nil {
			t.Error(err)
		}
	}
}

func has(text, want string) error {
	if !strings.Contains(text, want) {
		return fmt.Errorf("want %q in:\n%s", want, text)
	}
	return nil
}
