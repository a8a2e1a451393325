//go:build e2e && meshes

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/report"
)

// These scenarios hold on each real mesh.

// call is a command that fails unless the mesh carries it, and vouches for this namespace.
func (s *scenario) call() string { return "/standin work -call=" + s.real.URL(s.namespace) }

// calls is a workload whose first act is that call, with no retry.
func (s *scenario) calls(flags string) pods.Option {
	return pods.Work("main", "-call="+s.real.URL(s.namespace)+" "+flags)
}

func (s *scenario) callUntilItWorks() string { return "until " + s.call() + "; do sleep 0.5; done" }

// callsInTheEnd is for a pod that nothing holds.
func (s *scenario) callsInTheEnd() pods.Option { return shell("main", s.callUntilItWorks()) }

// strictness shows that the calls of the other scenarios prove something.
func strictness(t *testing.T, r route) {
	unmeshed.scenario(t, "a caller from outside the mesh is refused", func(s *scenario) {
		s.real = r.real
		s.pod("pod", s.calls(""))
		s.ends("pod", corev1.PodFailed, codes{"main": 1})
	})
	r.scenario(t, "the server knows who calls", func(s *scenario) {
		s.pod("pod", shell("main", s.callUntilItWorks()+"; /standin work -call="+s.real.URL("another")))
		contains(s.T, s.log(s.exited("pod", "main"), "main"), "only-from/another answered 403")
	})
}

// beforeAndAfter takes words from the start of the proxy's log.
func beforeAndAfter(t *testing.T, r route, startUp string) {
	must(t, kube.Uninstall(t.Context()))
	s, proxy := r.newScenario(t), r.mesh.Proxy()
	s.job("before", s.callsInTheEnd())
	s.exited("before", "main")
	s.lastcall("status", "--exit-code").fails(3, "1 stuck pod").printed("no initd in " + proxy)

	install(t)
	s.job("after", s.calls(""))
	s.wasCalled(s.succeeds("after"), proxy)
	contains(t, s.wasSignalled(s.succeeds("before"), proxy), startUp)
	contains(t, s.result("before")+s.result("after"), "Complete with 1 podsComplete with 1 pods")
}

// realEndings takes the name of the program that carries the traffic.
func realEndings(t *testing.T, r route, program string) {
	r.eachMethod(t, "a failure keeps its code", func(s *scenario) {
		s.job("job", s.calls("-exit=3"))
		s.failsWith("job", 3)
	})

	r.eachMethod(t, "a retry has its proxy", func(s *scenario) {
		s.job("job", pods.OnFailure, s.calls("-first-run=fail"))
		pod := s.succeeds("job")
		if main, proxy := pods.Status(pod, "main"), pods.Status(pod, r.mesh.Proxy()); main.RestartCount != 1 || proxy.RestartCount != 0 {
			s.Errorf("the workload restarted %d times, and the proxy %d", main.RestartCount, proxy.RestartCount)
		}
	})

	r.eachMethod(t, "the proxy is killed mid-run", func(s *scenario) {
		s.job("job", s.calls("-announce -until-released"), func(pod *corev1.Pod) {
			main := &pod.Spec.Containers[0]
			script(strings.Join(main.Command, " ") + " && " + s.callUntilItWorks())(main)
		})
		must(s.T, cluster.KillProgram(s.working(), r.mesh.Proxy(), program))
		s.release("job")
		if pod := s.succeeds("job"); !s.native {
			contains(s.T, s.event(pod, "SidecarRestarted").Message, "restarts: 1")
		}
	})

	r.eachMethod(t, "a deleted Job's last call succeeds", func(s *scenario) {
		// It takes longer than the five seconds for which Envoy would drain.
		s.job("job", shell("main", "trap 'sleep 7; "+s.call()+"; exit $?' TERM; "+s.call()+" && echo "+pods.Working+"; sleep 3600 & wait"))
		s.cutShortBy(func(s *scenario, _ *corev1.Pod) { s.kubectl("delete", "job", "job", "--wait=false") })
	})
}

func stoppedByHand(s *scenario) {
	s.job("job", s.callsInTheEnd(), optOut)
	reply, err := s.manualStop(s.exited("job", "main"))
	must(s.T, err)
	contains(s.T, reply, `"first": true`)
	s.succeeds("job")
}

func reportOf(pod *corev1.Pod, sidecar string) report.Report {
	return report.Find(pods.Status(pod, sidecar).State.Terminated.Message)
}
