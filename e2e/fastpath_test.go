//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

func onTheFastPath(t *testing.T) {
	r := fastPath
	endings(t, r)

	r.scenario(t, "a container that cannot be wrapped keeps the proxy up", func(s *scenario) {
		s.job("job", s.work("main", ""), s.work("unwrapped", "-until-released -for=1s"), func(pod *corev1.Pod) {
			c := &pod.Spec.Containers[1]
			c.Command, c.Args = nil, c.Command
		})
		s.exited("job", "main")
		s.release("job")
		contains(s.T, s.event(s.succeeds("job"), "NotWrapped").Message, "cannot wrap unwrapped")
	})

	r.scenario(t, "the controller steps in when the wrapper is killed", func(s *scenario) {
		// With a shared PID namespace the wrapper is not PID 1, so its child can kill it.
		s.job("job", s.work("main", ""), func(pod *corev1.Pod) {
			pod.Spec.ShareProcessNamespace = new(true)
			pod.Spec.Containers[0].Command = []string{"sh", "-c", "kill -KILL $PPID"}
		})
		contains(s.T, s.log(s.failsWith("job", 137), "istio-proxy"), "Kill from")
	})
}

func fastPathWithNoController(t *testing.T) {
	s := fastPath.newScenario(t)
	s.job("plain", s.work("main", "-until-released"))
	s.job("retried", pods.OnFailure, s.work("main", "-until-released -for=1s -first-run=fail"))
	s.job("ordered", s.work("main", "-until-released"), s.threeSidecars)
	s.job("lingering", s.work("main", "-until-released"), pods.Annotate(names.Linger, "3s"))
	jobs := []string{"plain", "retried", "ordered", "lingering"}
	for _, name := range jobs {
		s.running(name)
	}
	must(t, kube.Scale(t.Context(), 0))
	s.kubectl("annotate", "pods", "--all", "release=now")
	for _, name := range jobs {
		contains(t, s.log(s.succeeds(name), "istio-proxy"), "tombstones")
	}
	contains(t, s.log(s.succeeds("ordered"), "vault-agent"), "stopped cleanly")
	s.outlived(s.succeeds("lingering"), "istio-proxy", 3*time.Second)
}
