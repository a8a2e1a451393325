package inject

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

func (in Injector) reinject(pod *corev1.Pod) (*corev1.Pod, Result) {
	patched, result := in.apply(must(json.Marshal(pod)))
	return decode(patched), result
}

func TestPodsFromTheFirstRelease(t *testing.T) {
	newer := injector
	newer.Image = "lastcall:newer"
	files, _ := filepath.Glob("testdata/released/*.yaml")
	for _, file := range files {
		patched, result := newer.apply(must(os.ReadFile(file)))
		pod := decode(patched)
		if result.Decision != reason.Injected || len(result.NotWrapped) > 0 || len(newer.Plan(pod, keys).Patch) > 0 {
			t.Errorf("%s: %s %q, or it is not stable", file, result.Decision, result.NotWrapped)
		}
		if text := string(patched); strings.Contains(text, "lastcall:test") || strings.Contains(text, "--failure-file") {
			t.Errorf("%s keeps the old initd or its hook: %s", file, text)
		}

		optedOut := decode(must(os.ReadFile(file)))
		optedOut.Labels = map[string]string{names.Enabled: "false"}
		optedOut, _ = newer.reinject(optedOut)
		original := decode(must(os.ReadFile("testdata/" + filepath.Base(file))))
		if spec := string(must(json.Marshal(optedOut.Spec))); strings.Contains(spec, "lastcall") || strings.Contains(spec, "INITD") {
			t.Errorf("%s, opted out, still has: %s", file, spec)
		}
		if !equality.Semantic.DeepEqual(optedOut.Spec.InitContainers, original.Spec.InitContainers) {
			t.Errorf("%s, opted out, has the init containers %v", file, optedOut.Spec.InitContainers)
		}
	}
	if len(files) == 0 {
		t.Error("no fixtures")
	}
}

func TestAProxyThatWasMadeNativeIsUnwrapped(t *testing.T) {
	pod, _ := injected("lastcall.dev/wrap-workload: 'true'", "containers: [{name: main, command: [run]}, {name: istio-proxy, image: auto}]")
	proxy := pod.Spec.Containers[1]
	proxy.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	pod.Spec.Containers, pod.Spec.InitContainers = pod.Spec.Containers[:1], slices.Insert(pod.Spec.InitContainers, 0, proxy)

	pod, result := injector.reinject(pod)
	want := decode([]byte(`
metadata: {annotations: {lastcall.dev/wrap-workload: "true"}}
spec: {restartPolicy: Never, containers: [{name: main, command: [run]}],
  initContainers: [{name: istio-proxy, image: auto, restartPolicy: Always}]}`))
	if result.Decision != reason.NoSidecar || !equality.Semantic.DeepEqual(pod, want) {
		t.Errorf("%s: %s", result.Decision, must(json.Marshal(pod)))
	}
}

func TestAProxyThatALaterWebhookPutFirstStaysFirst(t *testing.T) {
	pod, _ := onNewCluster.inject("lastcall.dev/workload: main", "containers: [{name: db}, {name: cache}, {name: main}]")
	pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, corev1.Container{Name: "linkerd-proxy"})
	pod.Labels = map[string]string{names.Enabled: "false"}
	pod, _ = onNewCluster.reinject(pod)
	if order := podspec.Names(pod.Spec.Containers); !slices.Equal(order, []string{"linkerd-proxy", "db", "cache", "main"}) {
		t.Errorf("got %q", order)
	}
}

func TestASidecarFromAnotherProfileFileStaysOne(t *testing.T) {
	offline := injector
	offline.Profiles, _ = profile.Load(strings.NewReader(`
- {name: edge, images: [edge], entrypoint: [/edge], carriesTraffic: true,
   readyURL: "http://localhost:1/$", quitURL: "http://localhost:2/$"}`))
	manifest, _ := offline.apply(
		[]byte("metadata: {}\nspec: {restartPolicy: Never, containers: [{name: main, command: [run]}, {name: edge, image: edge}]}"))
	if result := injector.Plan(decode(manifest), keys); result.Decision != reason.AlreadyInjected {
		t.Errorf("%s: %s", result.Decision, must(json.Marshal(result.Patch)))
	}
}

func TestWorkThatAReleaseTookForASidecarIsWorkAgain(t *testing.T) {
	byName := injector
	byName.Profiles, _ = profile.Load(strings.NewReader("- {name: like-a-release, containers: [dump]}"))
	pod, _ := byName.inject("", "containers: [{name: main}, {name: dump, image: cloudsql-docker/gce-proxy, command: [sh, -c, dump]}]")
	if pod, result := injector.reinject(pod); result.Decision != reason.NoSidecar || pod.Spec.Containers[1].Command[0] != "sh" {
		t.Errorf("%s: %s", result.Decision, must(json.Marshal(pod)))
	}
}

func TestAContainerThatIsNoLongerNamedIsWorkloadAgain(t *testing.T) {
	pod, _ := injected("lastcall.dev/sidecars: logs",
		"containers: [{name: main}, {name: logs, command: [ship]}, {name: istio-proxy, image: auto}]")
	delete(pod.Annotations, names.Sidecars)
	pod, _ = injector.reinject(pod)
	if workload := policy.Names(policy.Summarize(pod, injector.Profiles).Workload()); !slices.Equal(workload, []string{"main", "logs"}) {
		t.Errorf("the workload is %q", workload)
	}
}

func TestASecondPassKeepsWhatOtherWebhooksDidToOurAdditions(t *testing.T) {
	pod, _ := injected("", meshed)
	pod.Spec.InitContainers[0].Image = "mirror.example/" + injector.Image
	pod.Spec.InitContainers[0].SecurityContext.RunAsUser = new(int64(1000650000))
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, corev1.Container{Name: "istio-validation"})
	pod.Spec.Volumes[0].EmptyDir.SizeLimit = new(resource.MustParse("1Gi"))
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "token"})
	for c := range podspec.AllContainers(pod) {
		c.Env, c.VolumeMounts = append(c.Env, corev1.EnvVar{Name: "REGION"}), append(c.VolumeMounts,
			corev1.VolumeMount{Name: "token", MountPath: "/token"})
	}
	if result := injector.Plan(pod, keys); result.Decision != reason.AlreadyInjected {
		t.Errorf("%s: %s", result.Decision, must(json.Marshal(result.Patch)))
	}
}

func TestOurWrapperIsFoundBehindAnotherWebhooks(t *testing.T) {
	pod, _ := injected("", "containers: [{name: main, command: [run]}, {name: istio-proxy, image: auto}]")
	main := &pod.Spec.Containers[0]
	main.Command, main.Args = []string{"/secrets/wrapper"}, main.Command
	pod.Labels = map[string]string{names.Enabled: "false"}
	pod, _ = injector.reinject(pod)
	got := slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
	if !slices.Equal(got, []string{"/secrets/wrapper", "run"}) {
		t.Errorf("got %q", got)
	}
}

func FuzzRecord(f *testing.F) {
	const spec = meshed + ", initContainers: [{name: istio-init, args: [-d, '22']}]"
	pod, _ := injected("", spec)
	f.Add(pod.Annotations[names.Injected])
	f.Add(`{"edits": [{"initContainer": "istio-init", "word": -1, "was": ""}, {}],
		"moves": [{"container": "main", "wasAfter": "main"}, {}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		damaged := pod.DeepCopy()
		metav1.SetMetaDataAnnotation(&damaged.ObjectMeta, names.Injected, text)
		mended, _ := injector.reinject(damaged)
		if len(mended.Spec.Containers) != 2 || len(mended.Spec.InitContainers) == 0 {
			t.Fatalf("got %s", must(json.Marshal(mended)))
		}
	})
}
