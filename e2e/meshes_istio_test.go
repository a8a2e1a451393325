//go:build e2e && meshes

package e2e

import (
	"net"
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

// istio is the real one, with STRICT mTLS everywhere.
var istio *meshes.Istio

func needsIstio(t *testing.T) {
	if istio == nil {
		installed, err := meshes.InstallIstio(t.Context(), kube)
		must(t, err)
		istio = installed
	}
}

func realIstio(order meshes.Order) route { return route{mesh: pods.Istio, real: istio.In(order)} }

func TestOnIstio(t *testing.T) {
	needsIstio(t)
	must(t, kube.LoadAgentImages())
	t.Log(run(t, cluster.Envoy(), "--version"), run(t, "ctr", "version"))

	t.Run("the mesh is strict", func(t *testing.T) { strictness(t, realIstio(meshes.First)) })
	t.Run("before and after Lastcall", func(t *testing.T) { beforeAndAfter(t, realIstio(meshes.First), "Envoy proxy is ready") })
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
	t.Run("a swapped image with no webhook", swappedIstioProxy)
	t.Run("a Job that the webhook missed", missedUnderIstio)
	t.Run("an image volume", imageVolume)
	t.Run("a meshed controlplane", meshedByIstio)
}

// autoProxy is how an author customises the proxy.
func autoProxy(pod *corev1.Pod) {
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
		Name: "istio-proxy", Image: "auto", ImagePullPolicy: corev1.PullNever, Env: pods.Variables("CUSTOMISED=yes"),
	})
}

// istioShapes are the ways in which a pod comes to have Istio's proxy.
func istioShapes(t *testing.T) {
	r := realIstio(meshes.First)

	r.eachMethod(t, "default injection", func(s *scenario) {
		s.job("job", s.calls(""))
		pod := s.succeeds("job")
		s.wasCalled(pod, "istio-proxy")
		if !s.native {
			contains(s.T, s.log(pod, "istio-proxy"), "handling /quitquitquit", "already drained")
		}
	})

	r.scenario(t, "a workload with no command is held by the hook", func(s *scenario) {
		s.job("job", s.calls(""), noCommand)
		s.wasCalled(s.succeeds("job"), "istio-proxy")
	})

	r.eachMethod(t, "holdApplicationUntilProxyStarts", func(s *scenario) {
		s.job("job", s.calls(""), pods.Annotate(meshes.IstioConfig, "holdApplicationUntilProxyStarts: true"))
		pod := s.succeeds("job")
		s.wasCalled(pod, "istio-proxy")
		if strings.Contains(pod.Spec.String(), "--hold-for") {
			s.Error("the workload was held twice")
		}
	})

	r.scenario(t, "a manifest that Istio has injected already", func(s *scenario) {
		elsewhere := unmeshed.newScenario(s.T)
		elsewhere.real = s.real
		must(s.T, istio.AwaitRootCertificate(s.Context(), elsewhere.namespace))
		for _, where := range []*scenario{s, elsewhere} {
			injected := s.admitted(where.calls(""), optOut)
			delete(injected.Annotations, names.Enabled)
			where.job("job", copyOf(injected))
		}
		s.wasCalled(s.succeeds("job"), "istio-proxy")
		elsewhere.wasCalled(elsewhere.succeeds("job"), "istio-proxy")
	})

	r.eachMethod(t, "a copy of a pod that both have injected", func(s *scenario) {
		s.job("job", copyOf(s.admitted(s.calls(""), helper(""))))
		s.wasCalled(s.succeeds("job"), "istio-proxy")
	})

	r.scenario(t, "the fast path", func(s *scenario) {
		s.job("job", s.calls(""), pods.Annotate(names.WrapWorkload, "true"))
		contains(s.T, s.log(s.succeeds("job"), "istio-proxy"), "tombstones")
	})

	r.scenario(t, "a k6-shaped starter calls its runners by pod IP", func(s *scenario) {
		// Under STRICT mTLS, Istio carries a call to a pod's IP only if a headless Service names the port.
		_, err := kube.CoreV1().Services(s.namespace).Create(s.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: "runners"},
			Spec: corev1.ServiceSpec{
				ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{"role": "runner"},
				Ports: []corev1.ServicePort{{Name: "tcp-k6", Port: 6565}},
			},
		}, metav1.CreateOptions{})
		must(s.T, err)
		runners := []string{"runner-1", "runner-2"}
		for _, name := range runners {
			s.job(name, s.calls("-serve-once=:6565"), runnerReady, pods.Label("role", "runner"))
		}
		var urls []string
		for _, name := range runners {
			ip := s.await(name, "to be ready", func(pod *corev1.Pod) bool { return pods.Status(pod, "main").Ready }).Status.PodIP
			eventually(s.T, func() error {
				return has(s.kubectl("get", "endpointslices", "-o",
					"jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].addresses}"), `"`+ip+`"`)
			})
			urls = append(urls, "http://"+net.JoinHostPort(ip, "6565"))
		}
		s.job("starter", pods.Work("main", "-call="+strings.Join(urls, ",")))
		for _, name := range append(runners, "starter") {
			s.succeeds(name)
		}
	})
}

func istioOrders(t *testing.T) {
	for _, order := range []meshes.Order{meshes.FirstTwice, meshes.Last, meshes.LastTwice} {
		realIstio(order).eachMethod(t, "beside a helper, with the webhook "+string(order), func(s *scenario) {
			s.job("job", s.calls(""), helper(""))
			s.wasCalled(s.succeeds("job"), "istio-proxy")
		})
	}
	for _, order := range []meshes.Order{meshes.First, meshes.Last, meshes.LastTwice} {
		realIstio(order).scenario(t, "image: auto, with the webhook "+string(order), func(s *scenario) {
			s.job("job", s.calls(""), autoProxy)
			pod := s.succeeds("job")
			s.wasCalled(pod, "istio-proxy")
			contains(s.T, pod.Spec.String(), "CUSTOMISED", cluster.IstioProxyImage)
		})
	}
}

func istioNativeMode(t *testing.T) {
	r := realIstio(meshes.First)

	r.scenario(t, "Istio's native proxy is left alone", func(s *scenario) {
		s.job("job", s.calls(""), meshes.IstioNative)
		s.untouched(s.succeeds("job"))
	})

	r.scenario(t, "an ordinary sidecar beside it is stopped by the call", func(s *scenario) {
		s.job("job", s.calls("-for=1s"), meshes.IstioNative, helper("-needs="+istio.URL(s.namespace)))
		contains(s.T, s.log(s.succeeds("job"), "helper"), "Kill from", "stopped cleanly")
	})

	for _, order := range []meshes.Order{meshes.First, meshes.Last} {
		realIstio(order).scenario(t, "it takes over a manifest from our inject, with the webhook "+string(order), func(s *scenario) {
			s.job("job", copyOf(s.manifest(cluster.Program("kubectl-lastcall"), s.calls(""), autoProxy)), meshes.IstioNative)
			pod := s.succeeds("job")
			if !slices.Equal(nativeSidecars(pod), []string{"istio-proxy"}) || strings.Contains(pod.Spec.String(), "lastcall") {
				s.Errorf("the pod is %v", pod.Spec)
			}
		})
	}
}

func istioEndings(t *testing.T) {
	r := realIstio(meshes.First)

	realEndings(t, r, "envoy")

	r.scenario(t, "a workload that quits the proxy itself raises no alarm", func(s *scenario) {
		s.job("job", s.calls("-post=http://127.0.0.1:15020/quitquitquit"), pods.Annotate(names.WrapWorkload, "true"))
		if message := pods.Status(s.succeeds("job"), "istio-proxy").State.Terminated.Message; strings.Contains(message, "restarts") {
			s.Errorf("initd reports %s", message)
		}
	})
}

func swappedIstioProxy(t *testing.T) {
	const swapped = "localhost/istio/proxyv2:swapped"
	install(t, "webhook.enabled=false", "annotationRoute.enabled=true")
	must(t, kube.Wrap(cluster.IstioProxyImage, swapped))
	r := realIstio(meshes.First)
	r.options = []pods.Option{pods.Annotate("sidecar.istio.io/proxyImage", swapped)}

	r.scenario(t, "grpcurl stops it", stoppedByHand)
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
	contains(t, s.wasSignalled(s.succeeds("job"), "istio-proxy"), "Envoy proxy is ready")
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
