//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// With no webhook, the controller only reads pods.
func TestSwappedImage(t *testing.T) {
	install(t, "webhook.enabled=false")
	must(t, kube.Swap(pods.Istio))
	must(t, kube.Swap(pods.Linkerd))
	r := swappedIstio

	t.Run("scenarios", func(t *testing.T) {
		r.scenario(t, "a sidecar with no initd gets one Warning", func(s *scenario) {
			s.job("job", s.work("main", ""), pods.Annotate(pods.ProxyImage, pods.Istio.Image()))
			pod := s.exited("job", "main")
			contains(s.T, s.event(pod, "NoInitd").Message, "no initd in istio-proxy", "wrap-image")
			s.stillRuns(pod, "istio-proxy")
			if events := s.events(pod, ""); len(events) != 1 || events[0].Type != corev1.EventTypeWarning {
				s.Errorf("got %v", events)
			}
		})

		endings(t, r)

		r.scenario(t, "initd starts to listen long after the workload has ended", func(s *scenario) {
			s.job("job", pods.Work("main", ""), pods.Istio.Inject, func(pod *corev1.Pod) {
				pod.Spec.Containers[1].Command = []string{"sh", "-c", "sleep 3; exec /initd -- pilot-agent"}
			})
			s.succeeds("job")
		})

		r.scenario(t, "two swapped images find a port each", func(s *scenario) {
			second := pods.Opaque("second")
			second.Image = pods.Linkerd.SwappedImage()
			s.job("job", s.work("main", ""), pods.With(second), pods.Annotate(names.Sidecars, "second"))
			s.succeeds("job")
		})

		r.scenario(t, "under a strict mesh the port is skipped by annotation", func(s *scenario) {
			s.job("job", s.work("main", ""), pods.Annotate(pods.ProxyFlags, ""),
				pods.Annotate("traffic.sidecar.istio.io/excludeInboundPorts", "4290"))
			s.succeeds("job")
		})

		r.scenario(t, "on the host network loopback is not trusted", func(s *scenario) {
			s.pod("host", pods.Work("main", "-until-released"), pods.Annotate(pods.Unmeshed, "true"), func(pod *corev1.Pod) {
				pod.Spec.HostNetwork = true
				pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
					Name: "linkerd-proxy", Image: pods.Linkerd.SwappedImage(),
					// This machine's port 4290 may be forwarding to another scenario.
					Env: []corev1.EnvVar{{Name: "STANDIN_PROXY", Value: "-no-traffic"}, {Name: "INITD_PORT", Value: "4299"}},
				})
			})
			s.running("host")
			s.lastcall("stop", "host", "--force").fails(1, "does not trust port-forward")
			s.release("host")
			s.succeeds("host")
		})
	})

	t.Run("the workload ends before the controller starts", func(t *testing.T) { endedWhileDown(t, r) })
}

func TestSwappedImageReadsIstiosAnnotations(t *testing.T) {
	install(t, "webhook.enabled=false", "annotationRoute.enabled=true")
	must(t, kube.Swap(pods.Istio))
	s := swappedIstio.newScenario(t)
	s.job("strict", s.work("main", ""), pods.Annotate(pods.ProxyFlags, ""))
	s.job("dropped", s.work("main", ""), pods.Firewall("DROP"), pods.Annotate("traffic.sidecar.istio.io/excludeInboundPorts", "4290"))
	for _, name := range []string{"strict", "dropped"} {
		contains(t, s.log(s.succeeds(name), "istio-proxy"), "token in lastcall.dev/stop")
	}
}
