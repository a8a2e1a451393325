//go:build e2e

package e2e

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// A twin is the same pod, opted out. It is the yardstick for "no harm". In scenarios that have one,
// the workload is the containers whose names start with "main".

func twinOf(name string) string { return name + "-twin" }

var optOut = pods.Annotate(names.Enabled, "false")

// unharmed runs a pod beside its twin, and demands that it ends, and does no worse.
func (s *scenario) unharmed(name string, options ...pods.Option) *corev1.Pod {
	s.Helper()
	s.podAndTwin(name, options...)
	return s.noWorseThanTwin(name)
}

// podAndTwin is the first half of unharmed, for a scenario that does something to both in between.
func (s *scenario) podAndTwin(name string, options ...pods.Option) (pod, twin *corev1.Pod) {
	s.Helper()
	return s.pod(name, options...), s.pod(twinOf(name), append(slices.Clone(options), optOut)...)
}

// noWorseThanTwin lets a workload container do better than the twin's, or exactly the same.
func (s *scenario) noWorseThanTwin(name string) *corev1.Pod {
	s.Helper()
	pod := s.await(name, "to end", pods.Final)
	// Nothing stops the twin's sidecars, so it need not end.
	twin := s.await(twinOf(name), "to end its workload", func(twin *corev1.Pod) bool {
		return !slices.ContainsFunc(workload(twin), func(c string) bool { return pods.Status(twin, c).State.Terminated == nil })
	})
	s.untouched(twin)
	if pod.Status.QOSClass != twin.Status.QOSClass {
		s.Errorf("%s is %s, and its twin %s", name, pod.Status.QOSClass, twin.Status.QOSClass)
	}

	want := corev1.PodSucceeded
	for _, container := range workload(twin) {
		ours, theirs := pods.Status(pod, container).State.Terminated, pods.Status(twin, container).State.Terminated
		if ours == nil || ours.ExitCode != 0 && ours.ExitCode != theirs.ExitCode {
			s.Fatalf("%s ended as %v, and the twin's with code %d. %s", container, ours, theirs.ExitCode, pod.Status.Message)
		}
		if ours.ExitCode != 0 {
			want = corev1.PodFailed
		}
		if theirs.ExitCode != 0 {
			continue
		}
		if log, twinLog := s.log(pod, container), s.log(twin, container); log != twinLog {
			s.Errorf("%s wrote:\n%s\nThe twin's wrote:\n%s", container, log, twinLog)
		}
	}
	if pod.Status.Phase != want {
		s.Errorf("%s is %s, want %s. %s", name, pod.Status.Phase, want, pod.Status.Message)
	}
	return pod
}

func workload(pod *corev1.Pod) (containers []string) {
	for _, c := range pod.Spec.Containers {
		if strings.HasPrefix(c.Name, "main") {
			containers = append(containers, c.Name)
		}
	}
	return containers
}
