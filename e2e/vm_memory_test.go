//go:build e2e && vm

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// On cgroup v2 the kernel kills a whole container that meets its limit, and initd with it.
func memoryLimits(t *testing.T) {
	for name, r := range map[string]route{"a held workload": injectedIstio.on(vmNode), "a workload on the fast path": fastPath.on(vmNode)} {
		r.scenario(t, name+" meets its limit", func(s *scenario) {
			s.wasOOMKilled(pods.Status(s.unharmed("pod", s.work("main", "-await-proxy -oom")), "main").State)
		})
		r.scenario(t, name+" meets it once, and its retry has the proxy", func(s *scenario) {
			pod := s.unharmedByAnOOMKillOf("main", s.work("main", "-await-proxy -first-run=oom"))
			if restarts := pods.Status(pod, "istio-proxy").RestartCount; restarts > 0 {
				s.Errorf("the proxy restarted %d times", restarts)
			}
		})
	}

	r := unmeshed.on(vmNode)
	overfills := untilHelperAnswers + "; /standin work -call=http://127.0.0.1:8201/oom; while " + callHelper + "; do :; done"
	r.scenario(t, "a sidecar meets its limit, and fails the pod as it fails the twin", func(s *scenario) {
		s.podAndTwin("pod", shell("main", overfills), helper("-listen=:8201"), limits("memory=64Mi"))
		for _, name := range []string{"pod", twinOf("pod")} {
			s.wasOOMKilled(pods.Status(s.ends(name, corev1.PodFailed, codes{"helper": 137}), "helper").State)
		}
	})
	r.scenario(t, "under OnFailure it comes back, and is stopped at the end", func(s *scenario) {
		work := shell("main", "exec 2>/dev/null; "+overfills+"; "+untilHelperAnswers)
		s.wasCalled(s.unharmedByAnOOMKillOf("helper", work, helper("-listen=:8201"), limits("memory=64Mi")), "helper")
	})
}

// unharmedByAnOOMKillOf looks at the restart itself, since the kubelet forgets earlier runs when a pod ends.
func (s *scenario) unharmedByAnOOMKillOf(container string, options ...pods.Option) *corev1.Pod {
	s.Helper()
	s.podAndTwin("pod", append(options, pods.OnFailure)...)
	restarted := s.await("pod", "to restart "+container, func(pod *corev1.Pod) bool {
		return pods.Status(pod, container).LastTerminationState.Terminated != nil
	})
	s.wasOOMKilled(pods.Status(restarted, container).LastTerminationState)
	return s.noWorseThanTwin("pod")
}

func (s *scenario) wasOOMKilled(state corev1.ContainerState) {
	s.Helper()
	if state.Terminated == nil || state.Terminated.Reason != "OOMKilled" {
		s.Errorf("want OOMKilled: %v", &state)
	}
}

// In MiB. Each container holds inUse, and docs/limits.md states the two rooms.
const inUse, roomForInitd, roomForItsCopy = 40, 10, 10

// neededRoom finds the least limit under which a pod runs opted out, and then how much more it needs with initd.
func neededRoom(t *testing.T) {
	unmeshed.on(vmNode).scenario(t, "initd needs no more than the stated room", func(s *scenario) {
		least := inUse + s.leastRoom(16, func(more int) bool { return s.fits(inUse+more, inUse+more, optOut) })
		for _, test := range []struct {
			name           string
			option         pods.Option
			wrapping, room int
		}{
			{"a sidecar", func(*corev1.Pod) {}, 0, roomForInitd},
			{"each container on the fast path", pods.Annotate(names.WrapWorkload, "true"), 1, roomForInitd},
			{"a sidecar whose pod keeps initd's copy in memory", func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Resources.Limits[corev1.ResourceEphemeralStorage] = resource.MustParse("1Gi")
			}, 0, roomForInitd + roomForItsCopy},
		} {
			more := s.leastRoom(test.room, func(more int) bool { return s.fits(least+more*test.wrapping, least+more, test.option) })
			s.Logf("%s needs %d MiB more than the %d MiB of its twin", test.name, more, least)
		}
	})
}

// leastRoom climbs to the first room that fits five times in a row. Near its limit a container dies by chance,
// so one run proves nothing, and would send a binary search astray.
func (s *scenario) leastRoom(atMost int, fits func(room int) bool) (room int) {
	s.Helper()
	for inARow := 0; inARow < 5; {
		if fits(room) {
			inARow++
		} else if inARow, room = 0, room+1; room > atMost {
			s.Fatalf("%d MiB of room are not enough", atMost)
		}
	}
	return room
}

// fits runs a pod under those limits, in MiB, and reports whether neither container was killed.
func (s *scenario) fits(workload, sidecar int, option pods.Option) bool {
	limit := func(mebibytes int) func(*corev1.Container) {
		return func(c *corev1.Container) { c.Resources.Limits = quantities(fmt.Sprintf("memory=%dMi", mebibytes)) }
	}
	work := fmt.Sprintf("%s; exec %s -use=%d", untilHelperAnswers, callHelper, inUse)
	s.pod("trial", shell("main", work, limit(workload)), helper(fmt.Sprint("-listen=:8201 -use=", inUse), limit(sidecar)), option)
	defer s.kubectl("delete", "pod", "trial", "--grace-period=1")
	killed := func(pod *corev1.Pod, container string) bool {
		ended := pods.Status(pod, container).State.Terminated
		return ended != nil && ended.ExitCode != 0
	}
	pod := s.await("trial", "to show whether it fits", func(pod *corev1.Pod) bool {
		if pod.Annotations[names.Enabled] == "false" && pods.Status(pod, "main").State.Terminated != nil {
			return true // nothing ends it
		}
		return pods.Final(pod) || killed(pod, "helper")
	})
	s.Logf("under %d and %d MiB, killed: the workload %t, the sidecar %t", workload, sidecar, killed(pod, "main"), killed(pod, "helper"))
	return !killed(pod, "main") && !killed(pod, "helper") && pod.Status.Phase != corev1.PodFailed
}
