//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// checkpoints is a workload that needs its proxy for longer than initd looks for locks.
const checkpoints = "-announce -for=1h -after-term=4s"

// savesThroughHelper is the same for a pod with a helper and no mesh.
const savesThroughHelper = `trap 'sleep 4; ` + callHelper + `; exit $?' TERM; ` + untilHelperAnswers + `; echo ` + pods.Working +
	`; sleep 3600 & wait`

const (
	serveAndWait = "/standin agent -listen=:8201 & wait"
	// toTerminationLog is for a deleted pod, whose logs go as soon as its containers have.
	toTerminationLog = " >/dev/termination-log"
)

func (s *scenario) terminationMessage(container string) string {
	s.Helper()
	return pods.Status(s.exited("job", container), container).State.Terminated.Message
}

func deletion(s *scenario, pod *corev1.Pod) { s.kubectl("delete", "pod", pod.Name, "--wait=false") }

// cutShortBy waits until main is at work, ends its pod, and demands that every container of the workload exits 0.
func (s *scenario) cutShortBy(end func(*scenario, *corev1.Pod)) *corev1.Pod {
	s.Helper()
	pod := s.await("job", "to start", func(pod *corev1.Pod) bool { return pods.Status(pod, "main").State.Running != nil })
	eventually(s.T, func() error { return has(s.log(pod, "main"), pods.Working) })
	s.kubectl("patch", "pod", pod.Name, "-p", `{"metadata": {"finalizers": ["e2e.test/keep"]}}`)
	s.Cleanup(func() {
		_, _ = cluster.Run(nil, "kubectl", "-n", s.namespace, "patch", "pod", pod.Name, "--type=merge", "-p",
			`{"metadata": {"finalizers": null}}`)
	})
	end(s, pod)
	for _, c := range pod.Spec.Containers {
		if code := pods.Status(s.exited("job", c.Name), c.Name).State.Terminated.ExitCode; code != 0 {
			s.Errorf("%s exited %d", c.Name, code)
		}
	}
	return s.exited("job", "main")
}

// outlived compares the kubelet's own times, which are whole seconds, and a floor however slow the machine is.
func (s *scenario) outlived(pod *corev1.Pod, sidecar string, atLeast time.Duration) {
	s.Helper()
	gap := pods.Status(pod, sidecar).State.Terminated.FinishedAt.Sub(pods.Status(pod, "main").State.Terminated.FinishedAt.Time)
	if gap < atLeast-time.Second {
		s.Errorf("%s outlived the workload by only %s", sidecar, gap)
	}
}

func cutShort(t *testing.T) {
	r := injectedIstio
	for how, end := range map[string]func(*scenario, *corev1.Pod){
		"deletion": deletion,
		"eviction": func(s *scenario, pod *corev1.Pod) {
			must(s.T, kube.CoreV1().Pods(s.namespace).EvictV1(s.Context(),
				&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}))
		},
		"suspension": func(s *scenario, _ *corev1.Pod) {
			s.kubectl("patch", "job", "job", "-p", `{"spec": {"suspend": true}}`)
		},
		"a deadline": func(s *scenario, pod *corev1.Pod) {
			s.kubectl("patch", "pod", pod.Name, "-p", `{"spec": {"activeDeadlineSeconds": 1}}`)
		},
	} {
		r.likeNative(t, "the proxy outlives a workload that is cut short by "+how, func(s *scenario) {
			s.job("job", s.work("main", checkpoints))
			s.cutShortBy(end)
		})
	}

	for name, option := range map[string]pods.Option{
		"has no command":       noCommand,
		"is on the fast path":  pods.Annotate(names.WrapWorkload, "true"),
		"shares its processes": func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) },
	} {
		r.likeNative(t, "the proxy outlives a workload that "+name, func(s *scenario) {
			s.job("job", s.work("main", checkpoints), option)
			s.cutShortBy(deletion)
		})
	}

	// Every stand-in has a read-only root.
	r.likeNative(t, "the proxy outlives the last of several containers with different users", func(s *scenario) {
		s.job("job", s.work("main-quick", "-announce -for=1h -after-term=1ms"), s.work("main-ended", ""), s.work("main", checkpoints),
			func(pod *corev1.Pod) { pod.Spec.Containers[2].SecurityContext = pods.Restricted(2000) })
		pod := s.exited("job", "main-ended")
		eventually(s.T, func() error { return has(s.log(pod, "main-quick"), pods.Working) })
		s.cutShortBy(deletion)
	})

	r.likeNative(t, "the proxy outlives the other sidecars of a deleted pod", func(s *scenario) {
		s.job("job", shell("main", savesThroughHelper), helper("", script(
			`trap 'sleep 3; /standin work -proxy=`+s.mesh.Admin()+` && echo had the proxy`+toTerminationLog+`; exit 0' TERM; `+
				serveAndWait)))
		s.cutShortBy(deletion)
		contains(s.T, s.terminationMessage("helper"), "had the proxy")
	})

	unmeshed.likeNative(t, "a sidecar with a probe and a stop signal of its own outlives the workload", func(s *scenario) {
		s.job("job", shell("main", savesThroughHelper),
			helper("", script(`trap 'echo got QUIT`+toTerminationLog+`; exit' QUIT; `+serveAndWait),
				func(c *corev1.Container) {
					c.Image, c.LivenessProbe = pods.QuitImage, tcpProbe(8201)
					c.LivenessProbe.FailureThreshold = 100
				}))
		s.cutShortBy(deletion)
		contains(s.T, s.terminationMessage("helper"), "got QUIT")
	})

	ownHooks(t)

	r.scenario(t, "order-shutdown=false adds no hook", func(s *scenario) {
		pod := s.unharmed("pod", s.work("main", "-await-proxy"), pods.Annotate(names.OrderShutdown, "false"))
		if hooks := pod.Spec.Containers[0].Lifecycle; hooks != nil {
			s.Errorf("the workload has %v", hooks)
		}
	})
}

func ownHooks(t *testing.T) {
	unmeshed.likeNative(t, "a workload's own exec hook runs and has its sidecar", func(s *scenario) {
		hook := corev1.LifecycleHandler{Exec: &corev1.ExecAction{
			Command: []string{"sh", "-c", "sleep 3; " + callHelper + ` && echo "$0" >/dev/termination-log`, "$(TEXT) $$"},
		}}
		s.job("job", shell("main", savesThroughHelper, preStop(hook)), helper("-listen=:8201"))
		contains(s.T, pods.Status(s.cutShortBy(deletion), "main").State.Terminated.Message, "$(TEXT) $$")
	})

	unmeshed.likeNative(t, "a workload's own httpGet hook is called", func(s *scenario) {
		hook := corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/hook", Port: intstr.FromInt32(8201)}}
		s.job("job", shell("main", savesThroughHelper, preStop(hook)),
			helper("", script("exec /standin agent -listen=:8201 2>/dev/termination-log")))
		s.cutShortBy(deletion)
		contains(s.T, s.terminationMessage("helper"), "the hook was called")
	})

	unmeshed.likeNative(t, "a workload's own sleep hook is slept", func(s *scenario) {
		needs(s.T, 30, "sleep hooks")
		s.job("job", shell("main", savesThroughHelper, preStop(corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 6}})),
			helper("-listen=:8201"))
		var deleted time.Time
		pod := s.cutShortBy(func(s *scenario, pod *corev1.Pod) {
			deleted = time.Now().Truncate(time.Second)
			deletion(s, pod)
		})
		if took := pods.Status(pod, "main").State.Terminated.FinishedAt.Sub(deleted); took < 10*time.Second {
			s.Errorf("the hook and the checkpoint took only %s", took)
		}
	})
}
