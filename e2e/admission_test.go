//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/hack/property"
	"github.com/lastcall/lastcall/internal/names"
)

// admission sends generated pods through the API server's dry run, beside their twins.
func admission(t *testing.T) {
	namespaces := strictNamespaces(t)
	var injected, native, refused int
	property.Check(t, 600, func(t *rapid.T) {
		namespace := rapid.SampledFrom(namespaces).Draw(t, "namespace")
		options := drawPod(t)
		admit := func(options ...pods.Option) (*corev1.Pod, error) {
			return kube.Admit(t.Context(), namespace, pods.New("pod", options...))
		}
		twin, err := admit(append(options, optOut)...)
		if err != nil {
			refused++
			return
		}
		pod, err := admit(options...)
		if err != nil {
			t.Fatalf("admitted only when opted out: %v\n%s", err, asJSON(twin))
		}
		if _, ok := pod.Annotations[names.Injected]; ok {
			injected++
		}
		if len(nativeSidecars(pod)) > 0 {
			native++
		}
		if pod.Status.QOSClass != twin.Status.QOSClass || !equality.Semantic.DeepEqual(charge(pod), charge(twin)) {
			t.Fatalf("its QoS class or what it is charged differs:\n%s\n%s", asJSON(pod), asJSON(twin))
		}

		undone, err := admit(copyOf(pod), optOut)
		if err != nil {
			t.Fatalf("its opted-out copy is refused: %v\n%s", err, asJSON(pod))
		}
		// The LimitRanger lists here what it defaulted, our init container included.
		const defaulted = "kubernetes.io/limit-ranger"
		delete(undone.Annotations, defaulted)
		delete(twin.Annotations, defaulted)
		if !equality.Semantic.DeepEqual(undone.Spec, twin.Spec) || !maps.Equal(undone.Annotations, twin.Annotations) {
			t.Fatalf("undone:   %s\noriginal: %s", asJSON(undone), asJSON(twin))
		}
	})
	t.Logf("%d pods were injected, %d of them natively, and %d were refused even when opted out", injected, native, refused)
	if injected < 100 || refused < 100 {
		t.Error("the generated pods do not test both sides of the limits")
	}
}

func asJSON(pod *corev1.Pod) []byte {
	encoded, _ := json.Marshal(corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: pod.Annotations}, Spec: pod.Spec})
	return encoded
}

// strictNamespaces has every mix of a Pod Security level, a LimitRange and a quota.
func strictNamespaces(t *testing.T) (namespaces []string) {
	const container, pod = corev1.LimitTypeContainer, corev1.LimitTypePod
	for _, security := range []struct {
		level string
		route route
	}{{"privileged", injectedIstio}, {"privileged", injectedLinkerd}, {"baseline", unmeshed}, {"restricted", unmeshed}} {
		for _, limits := range [][]corev1.LimitRangeItem{
			nil,
			{{Type: container, Default: quantities("cpu=200m,memory=128Mi,ephemeral-storage=1Gi"), DefaultRequest: quantities("cpu=50m")}},
			{
				{
					Type: container, Min: quantities("cpu=50m,memory=16Mi"), Max: quantities("cpu=200m,memory=128Mi"),
					MaxLimitRequestRatio: quantities("memory=4"),
				},
			},
			{
				{Type: container, Default: quantities("memory=64Mi,ephemeral-storage=200Mi")},
				{Type: pod, Max: quantities("memory=256Mi,ephemeral-storage=500Mi")},
			},
		} {
			for _, hard := range []string{"", "requests.cpu=600m,limits.memory=384Mi,requests.ephemeral-storage=600Mi"} {
				s := security.route.newScenario(t)
				s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce="+security.level)
				if limits != nil {
					s.limitRange(limits...)
				}
				if hard != "" {
					s.quota(hard)
				}
				namespaces = append(namespaces, s.namespace)
			}
		}
	}
	return namespaces
}

func drawPod(t *rapid.T) []pods.Option {
	maybe := func(label string) bool { return rapid.Bool().Draw(t, label) }
	seccomp := rapid.SampledFrom([]string{"containers", "pod", "none"}).Draw(t, "seccomp")
	containers := []string{"main", "helper"}
	if maybe("a third container") {
		containers = append(containers, rapid.SampledFrom([]string{"main-2", "daprd", "kuma-sidecar"}).Draw(t, "name"))
	}
	options := []pods.Option{pods.Annotate(names.Sidecars, "helper")}
	for _, name := range rapid.Permutation(containers).Draw(t, "order") {
		c := pods.Standin(name, "agent")
		c.Resources = drawResources(t)
		if seccomp != "containers" {
			c.SecurityContext.SeccompProfile = nil
		}
		if name != "helper" && maybe("no command") {
			c.Command, c.Args = nil, c.Command
		}
		if maybe("probes") {
			c.ReadinessProbe, c.LivenessProbe = tcpProbe(8080), tcpProbe(8080)
		}
		options = append(options, pods.With(c))
	}

	security := &corev1.PodSecurityContext{RunAsUser: rapid.SampledFrom([]*int64{nil, new(int64(0)), new(int64(2000))}).Draw(t, "user")}
	if seccomp == "pod" {
		security.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	options = append(options, func(pod *corev1.Pod) { pod.Spec.SecurityContext = security })
	for _, key := range []string{names.HoldWorkload, names.WrapWorkload} {
		if maybe(key) {
			options = append(options, pods.Annotate(key, "true"))
		}
	}
	if rapid.IntRange(0, 3).Draw(t, "method") == 0 {
		options = append(options, pods.Annotate(names.Method, "native"))
	}
	return options
}

func drawResources(t *rapid.T) corev1.ResourceRequirements {
	resources := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for _, sizes := range [][3]string{{"cpu", "50m", "200m"}, {"memory", "16Mi", "64Mi"}, {"ephemeral-storage", "20Mi", "100Mi"}} {
		// Each is the index in sizes of a request and of a limit, with 0 for none.
		pair := rapid.SampledFrom([][2]int{{0, 0}, {1, 1}, {2, 2}, {1, 2}, {0, 1}, {1, 0}}).Draw(t, sizes[0])
		for i, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
			if pair[i] != 0 {
				maps.Copy(list, quantities(fmt.Sprintf("%s=%s", sizes[0], sizes[pair[i]])))
			}
		}
	}
	return resources
}

// charge is what a quota and the scheduler count for a pod whose native sidecars come after its other
// init containers: the sum of all that runs together, or its largest init container.
func charge(pod *corev1.Pod) [2]corev1.ResourceList {
	total := [2]corev1.ResourceList{{}, {}}
	native := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	for _, c := range slices.Concat(native, pod.Spec.Containers) {
		for i, list := range []corev1.ResourceList{c.Resources.Requests, c.Resources.Limits} {
			for name, amount := range list {
				amount.Add(total[i][name])
				total[i][name] = amount
			}
		}
	}
	for _, c := range pod.Spec.InitContainers {
		for i, list := range []corev1.ResourceList{c.Resources.Requests, c.Resources.Limits} {
			for name, amount := range list {
				if amount.Cmp(total[i][name]) > 0 {
					total[i][name] = amount
				}
			}
		}
	}
	return total
}
