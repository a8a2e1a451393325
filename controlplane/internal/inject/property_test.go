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

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/hack/property"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/stoporder"
)

const istioSkip = "traffic.sidecar.istio.io/excludeInboundPorts"

func drawPod(t *rapid.T) *corev1.Pod {
	maybe := func(label string) bool { return rapid.Bool().Draw(t, label) }
	words := rapid.SliceOfN(rapid.SampledFrom([]string{"run", "--", "$(A)", "$$(A)", "await", "a b", "--port=1"}), 0, 3)
	pod := &corev1.Pod{
		Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyOnFailure, HostNetwork: rapid.IntRange(0, 5).Draw(t, "host") == 5},
	}
	order := rapid.Permutation([]string{
		"main", "wait", "istio-proxy", "daprd", "vault-agent", "custom", "consul-dataplane", "linkerd-proxy",
	}).Draw(t, "order")
	for _, name := range order[:rapid.IntRange(3, len(order)).Draw(t, "containers")] {
		c := corev1.Container{Name: name, Command: words.Draw(t, "command"), Args: words.Draw(t, "args")}
		if len(c.Command) > 0 {
			ownInitd := rapid.SampledFrom([][]string{nil, nil, nil, {"/initd", "--"}, {"/initd", "await", "--"}}).Draw(t, "own initd")
			c.Command = slices.Concat(ownInitd, c.Command)
		}
		if maybe("env") {
			c.Env, c.VolumeMounts = []corev1.EnvVar{{Name: "A", Value: name}}, []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
		}
		if maybe("port") {
			c.Ports = []corev1.ContainerPort{{Name: "p", ContainerPort: rapid.Int32Range(4290, 4293).Draw(t, "port")}}
			c.ReadinessProbe = &corev1.Probe{
				ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString("p")}},
			}
		}
		hook := &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"theirs"}}}
		get := &corev1.HTTPGetAction{
			Path: "/a?b=$(A)", Port: intstr.FromString("p"), HTTPHeaders: []corev1.HTTPHeader{{Name: "A", Value: "b"}},
		}
		c.Lifecycle = rapid.SampledFrom([]*corev1.Lifecycle{
			nil, {PreStop: hook}, {PostStart: hook}, {StopSignal: new(corev1.SIGQUIT)},
			{PreStop: &corev1.LifecycleHandler{HTTPGet: get}},
			{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}},
			{PreStop: &corev1.LifecycleHandler{TCPSocket: &corev1.TCPSocketAction{}}},
		}).Draw(t, "lifecycle")
		pod.Spec.Containers = append(pod.Spec.Containers, c)
	}
	skipped := rapid.SampledFrom([]string{"", "22", "4290", "1-4291"}).Draw(t, "skipped")
	if maybe("init container") {
		pod.Spec.InitContainers = []corev1.Container{{Name: "istio-init", Args: []string{"-d", skipped}}}
	}
	for _, annotation := range [][2]string{
		{names.Sidecars, "custom"}, {names.CommandPrefix + "custom", "/bin/custom $(A)"}, {names.WrapWorkload, "true"},
		{istioSkip, skipped},
		{names.HoldWorkload, rapid.SampledFrom([]string{"true", "false"}).Draw(t, "hold")}, {defaultContainerAnnotation, "wait"},
		{names.Port, "4292"}, {safeToEvictAnnotation, "data,"}, {names.OrderShutdown, "false"},
		{names.Method, rapid.SampledFrom([]string{"initd", "native"}).Draw(t, "method")}, {names.Workload, "main"},
	} {
		if maybe(annotation[0]) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotation[0], annotation[1])
		}
	}
	return pod
}

func drawInjector(t *rapid.T) Injector {
	if rapid.Bool().Draw(t, "a new cluster") {
		return onNewCluster
	}
	return injector
}

func TestInjectingTwiceChangesNothing(t *testing.T) {
	property.Check(t, 300, func(t *rapid.T) {
		injector := drawInjector(t)
		once, _ := injector.apply(must(json.Marshal(drawPod(t))))
		if again := injector.Plan(decode(once), keys); len(again.Patch) > 0 {
			t.Fatalf("%s\nwas patched again with %s", once, must(json.Marshal(again.Patch)))
		}
	})
}

func TestInjectionKeepsTheWorkloadAndItsPorts(t *testing.T) {
	property.Check(t, 300, func(t *rapid.T) {
		injector, before := drawInjector(t), drawPod(t)
		injector.Defaults.Namespace = rapid.SampledFrom([]map[string]string{
			nil, {names.Sidecars: "wait,custom"}, {names.Workload: "main"},
		}).Draw(t, "defaults")
		patched, _ := injector.apply(must(json.Marshal(before)))
		after := decode(patched)

		roles := func(pod *corev1.Pod) []string {
			return policy.Names(policy.Summarize(pod, injector.Profiles).WithDefaults(injector.Defaults).Workload())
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
	})
}

func TestOptingOutGivesBackTheOriginalPod(t *testing.T) {
	property.Check(t, 300, func(t *rapid.T) {
		injector, original := drawInjector(t), drawPod(t)
		pod := original
		for range rapid.IntRange(1, 2).Draw(t, "passes") {
			pod, _ = drawInjector(t).reinject(pod)
		}
		pod.Labels = map[string]string{names.Enabled: "false"}
		undone, _ := injector.reinject(pod)
		undone.Labels = nil
		if !equality.Semantic.DeepEqual(undone, original) {
			t.Fatalf("original: %s\nundone:   %s", must(json.Marshal(original)), must(json.Marshal(undone)))
		}
	})
}

func TestACopyThatLostPartsOfItsInjectionCanStart(t *testing.T) {
	property.Check(t, 300, func(t *rapid.T) {
		pod, _ := injector.reinject(drawPod(t))
		wrapped := func() (list []string) {
			for _, c := range policy.Summarize(pod, injector.Profiles).Sidecars() {
				if c.Sidecar.Initd == policy.InjectedInitd {
					list = append(list, c.Name)
				}
			}
			return slices.Sorted(slices.Values(list))
		}
		want := wrapped()
		if rapid.Bool().Draw(t, "no annotations") {
			pod.Annotations = nil
		}
		if rapid.Bool().Draw(t, "no init containers") {
			pod.Spec.InitContainers = nil
		}
		if rapid.Bool().Draw(t, "no volumes") {
			pod.Spec.Volumes = nil
		}
		pod, _ = injector.reinject(pod)

		got := wrapped()
		lost := slices.ContainsFunc(want, func(name string) bool { return !slices.Contains(got, name) })
		if lost || slices.ContainsFunc(pod.Spec.InitContainers, isInstaller) != (len(got) > 0) {
			t.Fatalf("%q are wrapped, want %q and an installer: %s", got, want, must(json.Marshal(pod)))
		}
		for c := range podspec.AllContainers(pod) {
			for _, mount := range c.VolumeMounts {
				if isOurMount(mount) && !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }) {
					t.Fatalf("%s mounts %s, which is not there", c.Name, mount.Name)
				}
			}
			if _, child := launch.Split(c.Command); policy.RunsOurInitd(child) {
				t.Fatalf("%s is wrapped twice", c.Name)
			}
		}
	})
}

func TestSidecarsAreAllNativeOrNone(t *testing.T) {
	property.Check(t, 300, func(t *rapid.T) {
		before := drawPod(t)
		pod, result := onNewCluster.reinject(before)
		if result.Choice.Method != policy.MethodNative {
			return
		}
		var want []string
		for _, stage := range []stoporder.Stage{stoporder.Proxies, stoporder.Helpers} {
			for _, c := range policy.Summarize(before, injector.Profiles).Sidecars() {
				if c.Stage() == stage {
					want = append(want, c.Name)
				}
			}
		}
		moved := pod.Spec.InitContainers[len(before.Spec.InitContainers):]
		ordinary := slices.ContainsFunc(moved, func(c corev1.Container) bool { return !podspec.IsNative(&c) })
		if !slices.Equal(podspec.Names(moved), want) || ordinary || strings.Contains(string(must(json.Marshal(pod.Spec))), "lastcall") {
			t.Fatalf("want %q native, and nothing of ours: %s", want, must(json.Marshal(pod)))
		}
	})
}

// A hook blocks every container behind it, so no container ahead of or at a hook may wait for one behind it.
func TestNoHoldWaitsForAContainerThatItBlocks(t *testing.T) {
	property.Check(t, 300, func(t *rapid.T) {
		pod, _ := injector.reinject(drawPod(t))
		containers := policy.Summarize(pod, injector.Profiles).Containers
		for i := range pod.Spec.Containers {
			c := &pod.Spec.Containers[i]
			if podspec.PostStart(c) != nil && len(holdOf(*c).Files) > 0 {
				t.Fatalf("%s runs its hook while it waits", c.Name)
			}
			for _, later := range containers[i+1:] {
				if ourPostStart(c) != nil && later.Stage() > containers[i].Stage() {
					t.Fatalf("%s may need %s, which its hook blocks", c.Name, later.Name)
				}
			}
		}
	})
}
