//go:build e2e && meshes

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/meshes"
	"github.com/lastcall/lastcall/e2e/pods"
)

// istio is the real one, with STRICT mTLS everywhere.
var istio *meshes.Istio

func realIstio(order meshes.Order) route { return route{labels: order.Labels()} }

// call is a command that fails unless the mesh carries it, and vouches for this namespace.
func (s *scenario) call() string { return "/standin work -call=" + istio.URL(s.namespace) }

// calls is a workload whose first act is that call, with no retry.
func (s *scenario) calls(flags string) pods.Option {
	must(s.T, istio.AwaitRootCertificate(s.Context(), s.namespace))
	return pods.Work("main", "-call="+istio.URL(s.namespace)+" "+flags)
}

// callsInTheEnd is for a pod that nothing holds.
func (s *scenario) callsInTheEnd() pods.Option {
	return shell("main", "until "+s.call()+"; do sleep 0.5; done")
}

func TestMeshes(t *testing.T) {
	var err error
	istio, err = meshes.InstallIstio(t.Context(), kube)
	must(t, err)
	must(t, kube.LoadAgentImages())
	t.Log(run(t, cluster.Envoy(), "--version"), run(t, "ctr", "version"))

	t.Run("the mesh is strict", strictness)
	t.Run("before and after Lastcall", beforeAndAfter)
	t.Run("the shipped manifests", func(t *testing.T) {
		install(t)
		// Its alert takes ten minutes, so the other scenarios run meanwhile.
		monitoring := startPrometheus(t)
		t.Run("scenarios", func(t *testing.T) {
			istioShapes(t)
			istioOrders(t)
			istioNativeMode(t)
			istioEndings(t)
			realAgents(t)
		})
		t.Run("Prometheus", monitoring.check)
	})
	t.Run("a swapped image with no webhook", swappedRealProxy)
	t.Run("a Job that the webhook missed", missedUnderIstio)
	t.Run("an image volume", imageVolume)
	t.Run("a meshed controlplane", meshedByIstio)
}

// strictness shows that the calls of the other scenarios prove something.
func strictness(t *testing.T) {
	unmeshed.scenario(t, "a caller from outside the mesh is refused", func(s *scenario) {
		s.pod("pod", s.calls(""))
		s.ends("pod", corev1.PodFailed, codes{"main": 1})
	})
	realIstio(meshes.First).scenario(t, "the server knows who calls", func(s *scenario) {
		s.pod("pod", shell("main", "until "+s.call()+"; do sleep 0.5; done; /standin work -call="+istio.URL("another")))
		contains(s.T, s.log(s.exited("pod", "main"), "main"), "only-from/another answered 403")
	})
}

func beforeAndAfter(t *testing.T) {
	must(t, kube.Uninstall(t.Context()))
	s := realIstio(meshes.First).newScenario(t)
	s.job("before", s.callsInTheEnd())
	s.exited("before", "main")
	s.lastcall("status", "--exit-code").fails(3, "1 stuck pod").printed("no initd in istio-proxy")

	install(t)
	s.job("after", s.calls(""))
	s.wasCalled(s.succeeds("after"), "istio-proxy")
	contains(t, s.event(s.succeeds("before"), "ImageReplaced").Message, "istio-proxy")
	for _, job := range []string{"job/before", "job/after"} {
		s.kubectl("wait", "--for=condition=Complete", job)
	}
}

func swappedRealProxy(t *testing.T) {
	const swapped = "localhost/istio/proxyv2:swapped"
	install(t, "webhook.enabled=false", "annotationRoute.enabled=true")
	must(t, kube.Wrap(cluster.IstioProxyImage, swapped))
	r := realIstio(meshes.First)
	r.options = []pods.Option{pods.Annotate("sidecar.istio.io/proxyImage", swapped)}

	r.scenario(t, "grpcurl stops it", func(s *scenario) {
		s.job("job", s.callsInTheEnd(), optOut)
		reply, err := s.manualStop(s.exited("job", "main"))
		must(s.T, err)
		contains(s.T, reply, `"first": true`)
		s.succeeds("job")
	})
	r.scenario(t, "the annotation gets past STRICT mTLS", func(s *scenario) {
		s.job("job", s.callsInTheEnd())
		contains(s.T, s.log(s.succeeds("job"), "istio-proxy"), "token in lastcall.dev/stop")
	})
	r.scenario(t, "so does the call, to a port that is excluded", func(s *scenario) {
		s.job("job", s.callsInTheEnd(), pods.Annotate("traffic.sidecar.istio.io/excludeInboundPorts", "4290"))
		s.wasCalled(s.succeeds("job"), "istio-proxy")
	})
}

func missedUnderIstio(t *testing.T) {
	install(t)
	must(t, kube.Scale(t.Context(), 0))
	s := realIstio(meshes.First).newScenario(t)
	s.job("job", s.callsInTheEnd())
	s.exited("job", "main")
	must(t, kube.Scale(t.Context(), 2))
	contains(t, s.result("job"), "Complete with 1 pods")
	contains(t, s.log(s.succeeds("job"), "istio-proxy"), "lastcall: the workload has ended")
}

func imageVolume(t *testing.T) {
	install(t, "webhook.imageVolume=true")
	s := realIstio(meshes.First).newScenario(t)
	s.job("job", s.calls(""))
	pod := s.succeeds("job")
	s.wasCalled(pod, "istio-proxy")
	if inits := pod.Spec.InitContainers; len(inits) != 1 || inits[0].Name != "istio-init" {
		t.Errorf("the init containers are %v", inits)
	}
	s.lastcall("check").succeeds()
}

func meshedByIstio(t *testing.T) {
	install(t)
	meshControlplane(t, "istio-proxy", "istio-injection=enabled")
	s := realIstio(meshes.First).newScenario(t)
	s.job("job", s.calls(""))
	s.wasCalled(s.succeeds("job"), "istio-proxy")
}
