//go:build e2e

package e2e

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// copyOf starts from another pod's annotations and spec.
func copyOf(original *corev1.Pod) pods.Option {
	return func(pod *corev1.Pod) {
		maps.Copy(pod.Annotations, original.Annotations)
		pod.Spec = *original.Spec.DeepCopy()
	}
}

func (s *scenario) admitted(options ...pods.Option) *corev1.Pod {
	s.Helper()
	pod, err := kube.Admit(s.Context(), s.namespace, s.spec("original", options...))
	must(s.T, err)
	return pod
}

// manifest returns a pod as that build of the CLI injects it.
func (s *scenario) manifest(cli string, options ...pods.Option) *corev1.Pod {
	s.Helper()
	pod := s.spec("manifest", options...)
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	plain, _ := json.Marshal(pod)
	injected, err := cluster.Run(plain, cli, "inject", "-f", "-", "--from-cluster", "-o", "json")
	must(s.T, err)
	contains(s.T, injected, "lastcall-install")
	pod = &corev1.Pod{}
	must(s.T, json.Unmarshal([]byte(injected), pod))
	return pod
}

// arrivals are pods that reach the webhook already injected.
func arrivals(t *testing.T) {
	unmeshed.scenario(t, "a copy with no init containers starts", func(s *scenario) {
		original := s.admitted(pods.Work("main", "-print=hello"), helper(""))
		s.unharmed("copy", copyOf(original), func(pod *corev1.Pod) { pod.Spec.InitContainers = nil })
		// kubectl debug --copy-to drops the annotations too.
		s.unharmed("bare-copy", copyOf(original), func(pod *corev1.Pod) {
			pod.Spec.InitContainers, pod.Annotations = nil, map[string]string{}
		})
	})

	injectedIstio.natively(t, "a copy of a pod that was made native runs, opted out or not", func(s *scenario) {
		s.unharmed("copy", copyOf(s.admitted(s.work("main", "-await-proxy"), helper(""))))
	})

	fastPath.scenario(t, "an opted-out copy keeps its proxy under a new container", func(s *scenario) {
		original := s.admitted(s.work("main", "-await-proxy"))
		s.podAndTwin("copy", copyOf(original), s.work("main-debug", "-await-proxy -until-released -for=1s"))
		s.exited("copy", "main")
		s.stillRuns(s.exited(twinOf("copy"), "main"), "istio-proxy")
		s.release("copy")
		s.noWorseThanTwin("copy")
		s.succeeds("copy")
	})

	for _, r := range []route{injectedIstio, {mesh: pods.Istio, order: cluster.MeshLast}} {
		r.scenario(t, "a wrapped proxy that the mesh makes native starts, "+string(r.order), func(s *scenario) {
			needs(s.T, 29, "native sidecars")
			manifest := s.manifest(cluster.Program("kubectl-lastcall"), s.work("main", "-await-proxy"), pods.Istio.Declare,
				pods.Annotate(pods.Native, "true"))
			pod := s.unharmed("pod", copyOf(manifest))
			if !slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == "istio-proxy" }) {
				s.Error("the proxy is not native")
			}
			if _, recorded := pod.Annotations[names.Injected]; recorded {
				s.Error("the injection was not undone")
			}
		})
	}
}
