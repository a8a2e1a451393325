//go:build e2e && meshes

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/meshes"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

const (
	daprAPI = "http://127.0.0.1:3500/v1.0"
	// untilDaprAnswers is how a Job starts that nothing holds.
	untilDaprAnswers = "until /standin work -call=" + daprAPI + "/metadata; do sleep 0.5; done"
	// invokesItself needs daprd to have found the app's port.
	invokesItself = "/standin agent -listen=:8080 & until /standin work -call=" + daprAPI + "/invoke/job/method/run; do sleep 0.5; done"
)

var (
	held    = pods.Annotate(names.HoldWorkload, "true")
	appPort = pods.Annotate("dapr.io/app-port", "8080")
)

func TestOnDapr(t *testing.T) {
	needsIstio(t)
	must(t, meshes.InstallDapr(t.Context(), kube))
	install(t)
	r := route{options: []pods.Option{meshes.WithDapr}}

	r.eachMethod(t, "a Job that calls its sidecar", func(s *scenario) {
		s.job("job", shell("main", untilDaprAnswers))
		s.daprStopped(s.succeeds("job"))
	})

	r.eachMethod(t, "a held Job's first call succeeds", func(s *scenario) {
		s.job("job", pods.Work("main", "-call="+daprAPI+"/metadata"), held)
		s.daprStopped(s.succeeds("job"))
	})

	r.eachMethod(t, "daprd waits for an app's port, and the hold does not wait for that", func(s *scenario) {
		// daprd looks even itself up, and Dapr's operator makes no Service for a Job.
		s.kubectl("create", "service", "clusterip", "job-dapr", "--tcp=50002")
		s.job("job", shell("main", invokesItself), appPort, held)
		s.daprStopped(s.succeeds("job"))
	})

	r.eachMethod(t, "the app ends without ever opening that port", func(s *scenario) {
		s.job("job", pods.Work("main", "-exit=3"), appPort, held)
		s.daprStopped(s.failsWith("job", 3, "daprd"))
	})

	r.scenario(t, "a Job that shuts daprd down itself, as Dapr's manual says", func(s *scenario) {
		pod := s.unharmed("pod", shell("main", "exec 2>/dev/null; "+untilDaprAnswers+"; /standin work -post="+daprAPI+"/shutdown"))
		if restarts := reportOf(pod, "daprd").Restarts; restarts > 0 {
			s.Errorf("daprd was restarted %d times", restarts)
		}
	})

	r.scenario(t, "Dapr's native sidecar is left alone", func(s *scenario) {
		s.job("job", shell("main", untilDaprAnswers), pods.Annotate("dapr.io/enable-native-sidecar", "true"))
		s.untouched(s.succeeds("job"))
	})

	r.scenario(t, "with no initd, the signal ends it", func(s *scenario) {
		s.missed(backoffLimit(0), shell("main", untilDaprAnswers))
		contains(s.T, s.wasSignalled(s.succeeds("job"), "daprd"), "Starting Dapr Runtime", "Daprd shutdown gracefully")
	})

	r.scenario(t, "also while it waits for a port that the app never opened", func(s *scenario) {
		s.missed(backoffLimit(0), pods.Work("main", ""), appPort)
		s.wasSignalled(s.succeeds("job"), "daprd")
	})

	besideIstio := realIstio(meshes.First)
	besideIstio.options = r.options
	besideIstio.eachMethod(t, "beside Istio it stops first", func(s *scenario) {
		s.job("job", s.calls("-call="+s.real.URL(s.namespace)+","+daprAPI+"/metadata"), held)
		pod := s.succeeds("job")
		s.daprStopped(pod)
		s.wasCalled(pod, "istio-proxy")
		dapr, proxy := pods.Status(pod, "daprd").State.Terminated, pods.Status(pod, "istio-proxy").State.Terminated
		if proxy.FinishedAt.Before(&dapr.FinishedAt) {
			s.Errorf("the proxy ended at %s, and daprd at %s", proxy.FinishedAt, dapr.FinishedAt)
		}
	})
}

// daprStopped demands a clean end, of the only daprd.
func (s *scenario) daprStopped(pod *corev1.Pod) {
	s.Helper()
	s.wasCalled(pod, "daprd")
	if ended := reportOf(pod, "daprd"); ended.Killed || ended.ExitCode != 0 || ended.Restarts > 0 {
		s.Errorf("%s\n%s", ended, s.log(pod, "daprd"))
	}
}
