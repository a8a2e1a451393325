package inject

import (
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/token"
)

var (
	update   = flag.Bool("update", false, "rewrite the .injected files")
	injector = Injector{Profiles: profile.Builtin(), Image: "lastcall:test", PullPolicy: corev1.PullIfNotPresent, AnnotationRoute: true}
	keys     = []token.PublicKey{{1}}

	onNewCluster = func(in Injector) Injector {
		in.NativeSidecars, in.PullSecrets = true, []string{"ours"}
		return in
	}(injector)
)

func must[T []byte | jsonpatch.Patch](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// asJSON keeps JSON away from the YAML parser, which refuses some of its characters.
func asJSON(text []byte) []byte {
	if json.Valid(text) {
		return text
	}
	return must(yaml.YAMLToJSON(text))
}

func decode(text []byte) *corev1.Pod {
	pod := &corev1.Pod{}
	must(text, json.Unmarshal(asJSON(text), pod))
	return pod
}

// apply patches the raw pod, as the API server does.
func (in Injector) apply(text []byte) ([]byte, Result) {
	result := in.Plan(decode(text), keys)
	patch := must(jsonpatch.DecodePatch(must(json.Marshal(result.Patch))))
	return must(patch.Apply(asJSON(text))), result
}

// injected takes the inside of two flow mappings: the pod's annotations, and its spec.
func injected(annotations, spec string) (*corev1.Pod, Result) {
	return injector.inject(annotations, spec)
}

func (in Injector) inject(annotations, spec string) (*corev1.Pod, Result) {
	patched, result := in.apply([]byte("metadata: {annotations: {" + annotations + "}}\nspec: {restartPolicy: Never, " + spec + "}"))
	return decode(patched), result
}

func containerNamed(pod *corev1.Pod, name string) *corev1.Container {
	return podspec.Find(pod.Spec.Containers, name)
}

func TestFixtures(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.yaml")
	for _, file := range files {
		patched, result := onNewCluster.apply(must(os.ReadFile(file)))
		got, golden := must(yaml.JSONToYAML(patched)), file+".injected"
		if *update {
			must(got, os.WriteFile(golden, got, 0o644))
		}
		if string(got) != string(must(os.ReadFile(golden))) || result.Decision != reason.Injected || len(result.Warnings()) > 0 {
			t.Errorf("%s: %s %q\n%s", file, result.Decision, result.Warnings(), got)
		}
	}
	if len(files) == 0 {
		t.Error("no fixtures")
	}
}

func TestWhatIsLeftAlone(t *testing.T) {
	const finishes = "spec: {restartPolicy: Never, "
	for text, want := range map[string]struct {
		decision reason.Reason
		warning  string
	}{
		"spec: {containers: [{name: main}, {name: istio-proxy, image: auto}]}": {decision: reason.LongRunning},
		finishes + "containers: [{name: main}]}":                               {decision: reason.NoSidecar},
		finishes + "containers: [{name: istio-proxy, image: auto}]}":           {decision: reason.NoWorkload},
		finishes + "containers: [{name: main}], initContainers: [{name: istio-proxy, image: auto, restartPolicy: Always}]}": {
			decision: reason.NoSidecar,
		},
		finishes + "containers: [{name: main}, {name: istio-proxy, command: [/initd, --, pilot-agent]}]}": {
			decision: reason.AlreadyInjected,
		},
		finishes + "containers: [{name: main}, {name: istio-proxy, image: auto}]}\nmetadata: {annotations: {lastcall.dev/enabled: 'no'}}": {
			decision: reason.OptedOut,
		},
		finishes + "containers: [{name: main}, {name: istio-proxy, image: auto}]}\n" +
			"metadata: {annotations: {lastcall.dev/method: replace}}": {
			decision: reason.LeftToReplace,
		},
		finishes + "containers: [{name: main}, {name: vault-agent}]}": {
			reason.NotWrapped, "lastcall.dev/command.vault-agent",
		},
		finishes +
			"containers: [{name: main}, {name: daprd}]}": {reason.NotWrapped, "cannot wrap daprd"},
		finishes + "os: {name: windows}, containers: [{name: main}, {name: " +
			"daprd, args: [daprd]}]}": {reason.NotWrapped, "only on Linux"},
		finishes + meshed + "}\nmetadata: {labels: {tekton.dev/taskRun: build}}": {
			decision: reason.ManagedElsewhere,
		},
		finishes + meshed + "}\nmetadata: {annotations: {a: " + strings.Repeat("a", 256<<10-9) + "}}": {reason.NotWrapped, "256 KiB"},
		finishes + meshed +
			", volumes: [{name: lastcall-bin}]}": {reason.NotWrapped, "volume name"},
		finishes + meshed +
			", initContainers: [{name: lastcall-install}]}": {reason.NotWrapped, "container name"},
		finishes + "containers: [{name: main, volumeMounts: [{mountPath: /.lastcall/}]}, {name: istio-proxy, image: auto}]}": {
			reason.NotWrapped, "/.lastcall",
		},
	} {
		result := injector.Plan(decode([]byte(text)), keys)
		warnings := strings.Join(result.NotWrapped, "\n")
		if len(result.Patch) > 0 || result.Decision != want.decision || !strings.Contains(warnings, want.warning) {
			t.Errorf("%.200s: got %+v, want %+v", text, result, want)
		}
	}
}

func flagsOf(pod *corev1.Pod, container string) string {
	flags, _ := launch.Split(containerNamed(pod, container).Command)
	return strings.Join(flags, " ")
}

func TestASecondPassCatchesUpWithOtherInjectors(t *testing.T) {
	first, _ := injector.apply([]byte(`
metadata: {annotations: {lastcall.dev/wrap-workload: "true"}}
spec: {restartPolicy: Never, containers: [{name: main, command: [run]}, {name: daprd, image: daprio/daprd, args: [/daprd]}]}`))
	pod := decode(first)
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "uploader"},
		corev1.Container{Name: "istio-proxy", Image: "auto"})
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Name: "istio-init", Args: []string{"-d", "15020"}})
	second, _ := injector.apply(must(json.Marshal(pod)))
	pod = decode(second)

	if daprd := flagsOf(pod, "daprd"); !strings.Contains(daprd, `"uploader"`) || !strings.Contains(daprd, "--port=4291") {
		t.Errorf("daprd would stop under the new container, or keeps the proxy's port: %s", daprd)
	}
	if len(pod.Spec.InitContainers) != 2 || pod.Spec.InitContainers[1].Args[1] != "15020,4290,4291" {
		t.Errorf("init containers: %v", pod.Spec.InitContainers)
	}
}

func TestTombstonesAreNotTrustedWhereTheyCouldMislead(t *testing.T) {
	for _, main := range []string{
		"livenessProbe: {exec: {command: [x]}}, lifecycle: {preStop: {exec: {command: [quit]}}}",
		"restartPolicy: Never, resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]",
		"restartPolicy: Never, restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [9]}}]",
	} {
		patched, _ := injector.apply([]byte(`
metadata: {annotations: {lastcall.dev/wrap-workload: "true"}}
spec: {restartPolicy: OnFailure, containers: [{name: istio-proxy, image: auto}, {name: main, command: [run], ` + main + `}]}`))
		if flags := flagsOf(decode(patched), "istio-proxy"); !strings.Contains(flags, `{"name":"main","restart":{"mode":"Always"}}`) {
			t.Errorf("%s: %s", main, flags)
		}
	}
}

func TestImageVolumeReplacesTheInitContainer(t *testing.T) {
	mounting := injector
	mounting.ImageVolume = true
	patched, _ := mounting.apply([]byte(`metadata: {}
spec: {restartPolicy: Never, containers: [{name: main}, {name: istio-proxy, image: auto}]}`))
	pod := decode(patched)
	if len(pod.Spec.InitContainers) > 0 || cmp.Or(pod.Spec.Volumes[0].Image, &corev1.ImageVolumeSource{}).Reference != "lastcall:test" {
		t.Errorf("got %s", patched)
	}
}

func FuzzWithPorts(f *testing.F) {
	for _, list := range []string{"", "22,8100-8102", " 4290 ,", "4000-5000", "$(PORTS)"} {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		ports := []int{4290, 4291}
		got := withPorts(list, ports)
		if !covers(got, 4290) || !covers(got, 4291) || withPorts(got, ports) != got ||
			!strings.HasPrefix(got, strings.TrimRight(list, ", \t\r\n")) {
			t.Fatalf("%q became %q", list, got)
		}
	})
}

func BenchmarkPlan(b *testing.B) {
	pod := decode(must(os.ReadFile("testdata/istio.yaml")))
	for b.Loop() {
		injector.Plan(pod, keys)
	}
}
