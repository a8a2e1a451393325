//go:build !race

// The race detector makes a sync.Pool drop what it holds, and so falsifies what these tests measure. `make test` runs them without it.

package diagnose

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/hack/property"
	"github.com/lastcall/lastcall/internal/names"
)

// Anybody may create a pod, and the webhook sees it before the API server has checked it. This is
// the only package that sits above all the pure ones, so the whole way is tried from here.

type failer interface {
	Fatalf(format string, args ...any)
}

// wholeWay takes a pod through its summary, verdict, diagnosis and plan, and does the same after the patch and after an undo.
func wholeWay(t failer, pod *corev1.Pod, injector inject.Injector) {
	for _, optOut := range []bool{false, true, true} {
		inProportion(t, pod, func() { judge(t, pod, injector) })
		if optOut {
			metav1.SetMetaDataLabel(&pod.ObjectMeta, names.Enabled, "false")
		}
		var patch []inject.Operation
		inProportion(t, pod, func() { patch = injector.Plan(pod, nil).Patch })
		pod = patched(t, pod, patch)
	}
}

// The yardstick for the work on a pod is what decoding it allocates, which the controlplane cannot avoid.
const (
	allowanceForAnyPod = 8 << 20
	timesItsDecoding   = 100
)

func inProportion(t failer, pod *corev1.Pod, work func()) {
	text, _ := json.Marshal(pod)
	decoding := allocatedBy(func() { _ = json.Unmarshal(text, new(corev1.Pod)) })
	if used := allocatedBy(work); used > allowanceForAnyPod+timesItsDecoding*decoding {
		t.Fatalf("%d KiB were allocated for a pod that decodes in %d KiB: %.300s", used>>10, decoding>>10, text)
	}
}

func allocatedBy(work func()) uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	before := sample[0].Value.Uint64()
	work()
	metrics.Read(sample)
	return sample[0].Value.Uint64() - before
}

func judge(t failer, pod *corev1.Pod, injector inject.Injector) {
	inject.NotesOn(pod)
	summary := policy.Summarize(pod, builtin)
	summary.Listeners()
	atWork := slices.ContainsFunc(summary.Workload(), func(c policy.Container) bool { return !c.Ended() })
	if verdict := policy.Decide(summary, now); atWork && len(verdict.Stop()) > 0 {
		t.Fatalf("%s, although the workload has not ended", verdict)
	}
	planner := policy.Planner{Image: "lastcall:test", ExitImage: "lastcall:test-exit", ReplacesAny: true}
	job := &policy.Job{BackoffLimit: 2, Pods: []*policy.Pod{summary}}
	plan := planner.Plan(summary, policy.Evidence{Answers: noInitdIn(summary.Sidecars()), Job: job}, now)
	policy.ReplacedRecord(pod, plan.Steps)
	for _, step := range plan.Steps {
		planner.ContainerFor(pod, summary, step)
		if atWork && step.Action != policy.Wait || step.Route == policy.NoRoute && plan.Cause.Why == "" {
			t.Fatalf("the plan is %+v", plan)
		}
	}
	for _, controller := range []Controller{Working, NotInstalled} {
		facts := Facts{Pod: pod, Summary: summary, Profiles: builtin, Now: now, Controller: controller, Planner: planner, Job: job}
		if d := Pod(facts); d.Message == "" || d.Hangs() && facts.ending(d).Message == "" {
			t.Fatalf("there is no diagnosis")
		}
	}
	Lastcall{Injector: injector, Admits: true, Planner: planner}.Template(&batchv1.JobSpec{}, pod)
}

func patched(t failer, pod *corev1.Pod, operations []inject.Operation) *corev1.Pod {
	before, _ := json.Marshal(pod)
	text, _ := json.Marshal(operations)
	patch, _ := jsonpatch.DecodePatch(text)
	after, err := patch.Apply(before)
	pod = &corev1.Pod{}
	if err != nil || json.Unmarshal(after, pod) != nil {
		t.Fatalf("%s does not apply to %s: %v", text, before, err)
	}
	return pod
}

func injectorFor(newCluster bool) inject.Injector {
	return inject.Injector{Profiles: builtin, Image: "lastcall:test", AnnotationRoute: true, NativeSidecars: newCluster}
}

// seeds are the pods of inject's fixtures: plain, injected today, and injected by a release.
func seeds(t testing.TB) (pods [][]byte) {
	current, _ := filepath.Glob("../../../internal/inject/testdata/*.yaml*")
	released, _ := filepath.Glob("../../../internal/inject/testdata/released/*.yaml")
	for _, file := range slices.Concat(current, released) {
		text, _ := os.ReadFile(file)
		pod, err := yaml.YAMLToJSON(text)
		if err != nil {
			t.Fatal(err)
		}
		pods = append(pods, pod)
	}
	return pods
}

// repetitivePods have much of two things, or of one that could be compared with itself. Changed bytes would never grow that large.
func repetitivePods() []string {
	list := func(count int, format string) string {
		items := make([]string, count)
		for i := range items {
			items[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
		}
		return strings.Join(items, ",")
	}
	const proxy = `"name": "istio-proxy", "image": "auto"`
	pod := func(annotations, containers string) string {
		return `{"metadata": {"annotations": {` + annotations + `}}, "spec": {"restartPolicy": "Never", "containers": [{"name": "main"}, ` +
			containers + `]}, "status": {"containerStatuses": [{"name": "main", "state": {"terminated": {}}}]}}`
	}
	crowd := func(sidecars, workers int) string {
		return pod(`"lastcall.dev/wrap-workload": "true", "lastcall.dev/sidecars": "`+list(sidecars, "s#")+`"`,
			list(sidecars, `{"name": "s#", "command": ["a"]}`)+","+list(workers, `{"name": "w#", "command": ["a"]}`))
	}
	long := strings.Repeat("a", 20_000)
	return []string{
		crowd(800, 800), crowd(249, 250), crowd(16, 200),
		pod(`"proxy.istio.io/config": "`+strings.Repeat(`a: 1\n`, 1500)+`"`, `{`+proxy+`}`),
		pod(`"lastcall.dev/grace": "`+strings.Repeat("1s ", 20_000)+`"`, `{`+proxy+`}`),
		pod("", `{`+proxy+`, "env": [{"name": "A", "value": "`+long+`"}],
			"readinessProbe": {"exec": {"command": ["`+strings.Repeat("$(A)", 2000)+`"]}}}`),
		pod("", `{`+proxy+`, "command": ["`+long+`"], "env": [{"name": "PATH", "value": "`+strings.Repeat("a:", 5000)+`"}]}`),
		pod("", `{"name": "db", "image": "`+long+`/cloudsql-docker/gce-proxy", "command": ["sh", "-c", "`+strings.Repeat("a;", 5000)+`"]}`),
		pod(`"lastcall.dev/workload": "main,`+list(200, "w#")+`", "lastcall.dev/hold-workload": "true"`,
			`{"name": "`+long+long+`", "command": ["a"], "readinessProbe": {"grpc": {"port": 1}}},`+
				list(200, `{"name": "w#", "command": ["a"]}`)),
	}
}

func FuzzPod(f *testing.F) {
	for _, pod := range seeds(f) {
		f.Add(pod, true)
	}
	for _, pod := range repetitivePods() {
		f.Add([]byte(pod), false)
	}
	f.Add([]byte(`{"metadata": {"annotations": {"lastcall.dev/injected": "{}"}},
		"spec": {"restartPolicy": "Never", "containers": [{"name": "main"}, {"name": "odd", "args": ["/.lastcall/bin/initd"]}]}}`), false)
	f.Fuzz(func(t *testing.T, text []byte, newCluster bool) {
		if pod := new(corev1.Pod); json.Unmarshal(text, pod) == nil {
			wholeWay(t, pod, injectorFor(newCluster))
		}
	})
}

// Changed bytes seldom make a pod that is odd in our own terms. These do.

func FuzzDamagedPod(f *testing.F) { f.Fuzz(rapid.MakeFuzz(survivesDamage(seeds(f)))) }

func TestNoPodIsTooOdd(t *testing.T) { property.Check(t, 500, survivesDamage(seeds(t))) }

func survivesDamage(seeds [][]byte) func(*rapid.T) {
	return func(t *rapid.T) {
		pod := &corev1.Pod{}
		_ = json.Unmarshal(seeds[rapid.IntRange(0, len(seeds)-1).Draw(t, "seed")], pod)
		for range rapid.IntRange(1, 6).Draw(t, "changes") {
			damage(t, pod)
		}
		drawStatus(t, pod)
		wholeWay(t, pod, injectorFor(rapid.Bool().Draw(t, "a new cluster")))
	}
}

var (
	ourNames = rapid.SampledFrom([]string{
		"", "main", "istio-proxy", "istio-init", "linkerd-proxy", "daprd", "airflow-xcom-sidecar", "lastcall-install", "lastcall-bin",
	})
	ourWords = rapid.SliceOfN(rapid.SampledFrom([]string{
		policy.InjectedPath, "/initd", "--", "await", "prestop", "--lock=/a", "--then={}", `--then={"sleep":{}}`,
		"--hold-for=/a/daprd.ready", "--hold-timeout=1h", "--outlive=main", "--port=0", "-d", "sh", "-c", "/cloud_sql_proxy", "",
	}), 0, 4)
	ourAnnotations = rapid.SampledFrom([][2]string{
		{names.Warnings, `[{"reason": "NotWrapped"}, null]`}, {names.Injected, "{}"}, {names.Injected, "null"}, {names.Injected, ""},
		{names.Injected, `{"method": {"name": "native"},
			"native": [{"container": "main"}, {"container": "istio-init", "wasAfter": "main"}, {}]}`},
		{names.Injected, `{"moves": [{"container": "main", "wasAfter": "istio-proxy"}],
			"entrypoints": {"main": []}, "lifecycles": ["main"]}`},
		{names.Injected, `{"edits": [{"annotation": "a", "was": ""}, {"annotation": "lastcall.dev/injected"},
			{"initContainer": "istio-init"}]}`},
		{names.Replaced, `{"sidecars": {"main": {}, "istio-proxy": {"profile": "tekton", "run": "cbf29ce484222325"}}}`},
		{names.Method, "replace"},
		{names.Sidecars, "main"}, {names.Workload, "istio-proxy"}, {names.Method, "native"}, {names.WrapWorkload, "true"},
		{names.HoldWorkload, "true"}, {names.CommandPrefix + "daprd", policy.InjectedPath}, {names.Port, "65535"}, {names.Stop, ","},
	})
)

func damage(t *rapid.T, pod *corev1.Pod) {
	list := rapid.SampledFrom([]*[]corev1.Container{&pod.Spec.Containers, &pod.Spec.InitContainers}).Draw(t, "list")
	i := rapid.IntRange(0, len(*list)).Draw(t, "container")
	if i == len(*list) {
		*list = append(*list, corev1.Container{Name: ourNames.Draw(t, "name")})
	}
	c := &(*list)[i]
	hook := func() *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: ourWords.Draw(t, "hook")}}
	}
	changes := []func(){
		func() { c.Command = ourWords.Draw(t, "command") },
		func() { c.Args = ourWords.Draw(t, "args") },
		func() { c.Command, c.Args = nil, c.Command },
		func() { c.Command = c.Command[:rapid.IntRange(0, len(c.Command)).Draw(t, "words")] },
		func() { c.Name = ourNames.Draw(t, "name") },
		func() { c.Image = "cloudsql-docker/gce-proxy" },
		func() { c.Lifecycle = &corev1.Lifecycle{PreStop: hook(), PostStart: hook()} },
		func() { c.LivenessProbe, c.VolumeMounts = &corev1.Probe{}, nil },
		func() { c.VolumeMounts = []corev1.VolumeMount{{Name: "lastcall-bin", MountPath: "/.lastcall/bin"}} },
		func() { c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways) },
		func() { pod.Spec.Containers = append(pod.Spec.Containers, *c.DeepCopy()) },
		func() {
			*list = slices.Concat(*list, slices.Repeat([]corev1.Container{*c}, rapid.IntRange(1, 40).Draw(t, "copies")))
		},
		func() { *list = slices.Delete(*list, i, i+1) },
		func() { pod.Annotations, pod.Spec.Volumes = nil, nil },
		func() {
			name := fmt.Sprintf("lastcall-%s-%d-1-00000000", rapid.SampledFrom([]string{"signal", "rehearsal"}).Draw(t, "kind"), i)
			pod.Spec.EphemeralContainers = append(pod.Spec.EphemeralContainers, corev1.EphemeralContainer{
				EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: name, Command: ourWords.Draw(t, "command")},
			})
		},
		func() {
			annotation := ourAnnotations.Draw(t, "annotation")
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotation[0], annotation[1])
		},
	}
	changes[rapid.IntRange(0, len(changes)-1).Draw(t, "change")]()
}

func drawStatus(t *rapid.T, pod *corev1.Pod) {
	states := rapid.SampledFrom([]corev1.ContainerState{
		{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now)}}, {Terminated: &corev1.ContainerStateTerminated{}},
		{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}}, waitingFor("ErrImagePull"), {},
	})
	pod.Status.PodIP = "127.0.0.1"
	pod.Status.Phase = rapid.SampledFrom([]corev1.PodPhase{corev1.PodRunning, corev1.PodPending, corev1.PodFailed}).Draw(t, "phase")
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
			corev1.ContainerStatus{Name: c.Name, State: states.Draw(t, "state")})
	}
}
