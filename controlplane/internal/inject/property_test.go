package inject

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/proto/names"
)

const istioSkip = "traffic.sidecar.istio.io/excludeInboundPorts"

func drawPod(t *rapid.T) *corev1.Pod {
	maybe := func(label string) bool { return rapid.Bool().Draw(t, label) }
	words := rapid.SliceOfN(rapid.SampledFrom([]string{"run", "--", "$(A)", "$$(A)", "await", "a b", "--port=1"}), 0, 3)
	pod := &corev1.Pod{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyOnFailure, HostNetwork: rapid.IntRange(0, 5).Draw(t, "host") == 5}}
	order := rapid.Permutation([]string{"main", "wait", "istio-proxy", "daprd", "vault-agent", "custom", "consul-dataplane"}).Draw(t, "order")
	for _, name := range order[:rapid.IntRange(3, len(order)).Draw(t, "containers")] {
		c := corev1.Container{Name: name, Command: words.Draw(t, "command"), Args: words.Draw(t, "args")}
		if maybe("env") {
			c.Env, c.VolumeMounts = []corev1.EnvVar{{Name: "A", Value: name}}, []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
		}
		if maybe("port") {
			c.Ports = []corev1.ContainerPort{{Name: "p", ContainerPort: rapid.Int32Range(4290, 4293).Draw(t, "port")}}
			c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString("p")}}}
		}
		hook := &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"theirs"}}}
		c.Lifecycle = rapid.SampledFrom([]*corev1.Lifecycle{nil, {PreStop: hook}, {PostStart: hook}}).Draw(t, "lifecycle")
		pod.Spec.Containers = append(pod.Spec.Containers, c)
	}
	skipped := rapid.SampledFrom([]string{"", "22", "4290", "1-4291"}).Draw(t, "skipped")
	if maybe("init container") {
		pod.Spec.InitContainers = []corev1.Container{{Name: "istio-init", Args: []string{"-d", skipped}}}
	}
	for _, annotation := range [][2]string{
		{names.Sidecars, "custom"}, {names.CommandPrefix + "custom", "/bin/custom $(A)"}, {names.WrapWorkload, "true"}, {istioSkip, skipped},
		{names.HoldWorkload, rapid.SampledFrom([]string{"true", "false"}).Draw(t, "hold")}, {defaultContainerAnnotation, "wait"},
	} {
		if maybe(annotation[0]) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotation[0], annotation[1])
		}
	}
	return pod
}

func TestInjectingTwiceChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		once, _ := injector.apply(must(json.Marshal(drawPod(t))))
		if again := injector.Plan(decode(once), keys); len(again.Patch) > 0 {
			t.Fatalf("%s\nwas patched again with %s", once, must(json.Marshal(again.Patch)))
		}
	})
}

func TestInjectionChangesOnlyWhatItOwns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := drawPod(t)
		patched, _ := injector.apply(must(json.Marshal(before)))
		after := decode(patched)

		roles := func(pod *corev1.Pod) []string {
			return policy.Names(policy.Summarize(pod, injector.Profiles).Workload())
		}
		if !slices.Equal(roles(before), roles(after)) {
			t.Fatalf("the workload was %q, and is %q", roles(before), roles(after))
		}
		taken := map[int]bool{0: false}
		for _, c := range before.Spec.Containers {
			for _, port := range c.Ports {
				taken[int(port.ContainerPort)] = true
			}
		}
		for _, c := range policy.Summarize(after, injector.Profiles).Sidecars() {
			if taken[c.Sidecar.Port] {
				t.Fatalf("%s shares port %d", c.Name, c.Sidecar.Port)
			}
			taken[c.Sidecar.Port] = c.Sidecar.Port != 0
		}

		if undone := undo(after, before); !equality.Semantic.DeepEqual(undone, before) {
			t.Fatalf("before: %s\nundone: %s", must(json.Marshal(before)), must(json.Marshal(undone)))
		}
	})
}

// undo takes away what injection owns, where that only added to the original.
func undo(pod, original *corev1.Pod) *corev1.Pod {
	ours := func(name string) bool {
		return strings.HasPrefix(name, "lastcall-") || strings.HasPrefix(name, "INITD_")
	}
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return ours(v.Name) })
	pod.Spec.InitContainers = slices.DeleteFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return ours(c.Name) })
	for i, c := range pod.Spec.InitContainers {
		if was := original.Spec.InitContainers[i].Args[1]; strings.HasPrefix(c.Args[1], was) {
			c.Args[1] = was
		}
	}
	for _, key := range []string{istioSkip, defaultContainerAnnotation} {
		if was, had := original.Annotations[key]; !had {
			delete(pod.Annotations, key)
		} else if key == istioSkip && strings.HasPrefix(pod.Annotations[key], was) {
			pod.Annotations[key] = was
		}
	}

	position := func(c corev1.Container) int {
		return slices.IndexFunc(original.Spec.Containers, func(o corev1.Container) bool { return o.Name == c.Name })
	}
	slices.SortFunc(pod.Spec.Containers, func(a, b corev1.Container) int { return position(a) - position(b) })
	for i := range pod.Spec.Containers {
		c, was := &pod.Spec.Containers[i], original.Spec.Containers[i]
		c.Env = slices.DeleteFunc(c.Env, func(e corev1.EnvVar) bool { return ours(e.Name) })
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return ours(m.Name) })
		if _, c.Command = launch.Split(c.Command); len(was.Command) == 0 {
			c.Command = nil // the entrypoint was spelt out
		}
		if was.Lifecycle == nil && c.Lifecycle != nil && c.Lifecycle.PreStop == nil {
			c.Lifecycle = nil
		} else if was.Lifecycle != nil && was.Lifecycle.PostStart == nil {
			c.Lifecycle.PostStart = nil
		}
	}
	return pod
}
