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
	"github.com/lastcall/lastcall/proto/names"
)

var istiosNativeMode = pods.Annotate(meshes.NativeAnnotation, "true")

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
		s.job("job", s.calls(""), pods.Annotate(meshes.ConfigAnnotation, "holdApplicationUntilProxyStarts: true"))
		pod := s.succeeds("job")
		s.wasCalled(pod, "istio-proxy")
		if strings.Contains(pod.Spec.String(), "--hold-for") {
			s.Error("the workload was held twice")
		}
	})

	r.scenario(t, "a manifest that Istio has injected already", func(s *scenario) {
		elsewhere := unmeshed.newScenario(s.T)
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
		s.job("job", s.calls(""), istiosNativeMode)
		s.untouched(s.succeeds("job"))
	})

	r.scenario(t, "an ordinary sidecar beside it is stopped by the call", func(s *scenario) {
		s.job("job", s.calls("-for=1s"), istiosNativeMode, helper("-needs="+istio.URL(s.namespace)))
		contains(s.T, s.log(s.succeeds("job"), "helper"), "Kill from", "stopped cleanly")
	})

	for _, order := range []meshes.Order{meshes.First, meshes.Last} {
		realIstio(order).scenario(t, "it takes over a manifest from our inject, with the webhook "+string(order), func(s *scenario) {
			s.job("job", copyOf(s.manifest(cluster.Program("kubectl-lastcall"), s.calls(""), autoProxy)), istiosNativeMode)
			pod := s.succeeds("job")
			if !slices.Equal(nativeSidecars(pod), []string{"istio-proxy"}) || strings.Contains(pod.Spec.String(), "lastcall") {
				s.Errorf("the pod is %v", pod.Spec)
			}
		})
	}
}

func istioEndings(t *testing.T) {
	r := realIstio(meshes.First)

	r.eachMethod(t, "a failure keeps its code", func(s *scenario) {
		s.job("job", s.calls("-exit=3"))
		s.ends("job", corev1.PodFailed, codes{"main": 3})
	})

	r.eachMethod(t, "a retry has its proxy", func(s *scenario) {
		s.job("job", pods.OnFailure, s.calls("-first-run=fail"))
		pod := s.succeeds("job")
		if main, proxy := pods.Status(pod, "main"), pods.Status(pod, "istio-proxy"); main.RestartCount != 1 || proxy.RestartCount != 0 {
			s.Errorf("the workload restarted %d times, and the proxy %d", main.RestartCount, proxy.RestartCount)
		}
	})

	r.eachMethod(t, "Envoy is killed mid-run", func(s *scenario) {
		s.job("job", shell("main",
			s.call()+" && echo "+pods.Working+"; until [ -e /dev/shm/killed ]; do sleep 0.1; done; until "+s.call()+"; do sleep 0.5; done"))
		pod := s.working()
		// The agent takes the container with it if nothing restarts it there, and then this command too.
		_, _ = cluster.Run(nil, "kubectl", "-n", s.namespace, "exec", pod.Name, "-c", "istio-proxy", "--", "sh", "-c",
			`for p in /proc/[0-9]*; do read -r name <$p/comm; [ "$name" != envoy ] || envoy=${p#/proc/}; done
			kill -STOP $envoy && : >/dev/shm/killed; kill -KILL $envoy`)
		pod = s.succeeds("job")
		if !s.native {
			contains(s.T, s.event(pod, "SidecarRestarted").Message, "restarts: 1")
		}
	})

	r.scenario(t, "a workload that quits the proxy itself raises no alarm", func(s *scenario) {
		s.job("job", s.calls("-post=http://127.0.0.1:15020/quitquitquit"), pods.Annotate(names.WrapWorkload, "true"))
		if message := pods.Status(s.succeeds("job"), "istio-proxy").State.Terminated.Message; strings.Contains(message, "restarts") {
			s.Errorf("initd reports %s", message)
		}
	})

	r.eachMethod(t, "a deleted Job's last call succeeds", func(s *scenario) {
		// It takes longer than the five seconds for which Envoy would drain.
		s.job("job", shell("main", "trap 'sleep 7; "+s.call()+"; exit $?' TERM; "+s.call()+" && echo "+pods.Working+"; sleep 3600 & wait"))
		s.cutShortBy(func(s *scenario, _ *corev1.Pod) { s.kubectl("delete", "job", "job", "--wait=false") })
	})
}
