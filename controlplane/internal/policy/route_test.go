package policy

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/proto/names"
)

var replacer = Replacer{Image: "lastcall:test-exit", ExcludedNamespaces: []string{"kube-system"}}

func command(words ...string) func(*corev1.Container) {
	return func(c *corev1.Container) { c.Command = words }
}

func routeOf(r Replacer, pod *Pod, around Evidence) Route {
	around.NoInitd = Decide(pod, now).ToEnd()
	return r.Plan(pod, around, now).Route
}

func TestTheRoute(t *testing.T) {
	agent := container("vault-agent", running)
	for name, tc := range map[string]struct {
		edits      []edit
		secret     string
		pullFailed bool
		want       Way
		why        string
	}{
		"no command":   {edits: []edit{proxy}, want: ByReplacing},
		"a shell":      {edits: []edit{container("istio-proxy", running, command("/bin/sh"))}, want: ByReplacing},
		"a crash loop": {edits: []edit{container("istio-proxy", backingOff)}, want: ByReplacing},
		"our initd":    {edits: []edit{container("istio-proxy", running, command(InjectedPath, "--"))}, want: ByInitd},
		"another command": {edits: []edit{container("istio-proxy", running, command("/envoy-wrapper"))},
			why: "lacks the command of istio-proxy"},
		"a later sidecar's": {
			edits: []edit{agent, container("istio-proxy", running, command("/envoy-wrapper"))}, why: "lacks the command of istio-proxy",
		},
		"a later one with our initd": {
			edits: []edit{agent, container("istio-proxy", running, command(InjectedPath, "--"))}, want: ByReplacing,
		},
		"a rule that restarts the pod": {
			edits: []edit{container("istio-proxy", running, own("Never"), rule("RestartAllContainers", "In", 143))}, why: "restart rule",
		},
		"no pull Secret": {edits: []edit{proxy}, secret: "pull", why: "lacks the pull Secret pull"},
		"a pull Secret": {
			edits:  []edit{proxy, func(pod *corev1.Pod) { pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "pull"}} }},
			secret: "pull", want: ByReplacing,
		},
		"a failed pull": {edits: []edit{proxy}, pullFailed: true, why: "could not pull"},
		"Windows": {edits: []edit{proxy, func(pod *corev1.Pod) { pod.Spec.OS = &corev1.PodOS{Name: corev1.Windows} }},
			why: "Linux"},
		"an excluded namespace": {edits: []edit{proxy, func(pod *corev1.Pod) { pod.Namespace = "kube-system" }}, why: "does not cover"},
		"Tekton's, beside an initd": {
			edits: []edit{agent, container("istio-proxy", running, command("/initd", "--")), func(pod *corev1.Pod) {
				pod.Labels = map[string]string{"tekton.dev/taskRun": ""}
			}},
			why: "does not cover",
		},
	} {
		r := replacer
		r.PullSecrets = strings.Fields(tc.secret)
		got := routeOf(r, Summarize(newPod(append(tc.edits, done)...), profiles), Evidence{PullFailed: tc.pullFailed})
		if got.Way != tc.want || !strings.Contains(got.Why, tc.why) || (got.Why != "") != (tc.want == NoWay) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// replace does what the controller's patch does.
func replace(pod *corev1.Pod, name string) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, names.Replaced, Summarize(pod, profiles).ReplacedRecord(Container{Name: name}))
	for i := range pod.Spec.Containers {
		if pod.Spec.Containers[i].Name == name {
			pod.Spec.Containers[i].Image = replacer.Image
		}
	}
}

func TestAJobIsNeverBroughtToItsBackoffLimit(t *testing.T) {
	podOf := func(name string, main *corev1.ContainerStatus, restarts int32, replaced bool) *Pod {
		pod := newPod(proxy, container("main", main))
		pod.Name, pod.UID, pod.Status.ContainerStatuses[0].RestartCount = name, types.UID(name), restarts
		if replaced {
			replace(pod, "istio-proxy")
		}
		return Summarize(pod, profiles)
	}
	pod := podOf("m", exited(0), 0, false)
	for name, tc := range map[string]struct {
		limit int32
		other *Pod
		want  Way
		fix   string
	}{
		"no retries":                    {limit: 0, fix: "raise that to 2"},
		"one restart is the limit":      {limit: 1, fix: "raise that to 2"},
		"room for one":                  {limit: 2, want: ByReplacing},
		"another pod has used it":       {limit: 3, other: podOf("a", running, 2, false), fix: "raise that to 4"},
		"another pod is at work":        {limit: 2, other: podOf("a", running, 0, false), want: ByReplacing},
		"another goes first":            {limit: 2, other: podOf("a", exited(0), 0, false), want: ByReplacingLater},
		"this one goes first":           {limit: 2, other: podOf("z", exited(0), 0, false), want: ByReplacing},
		"room for both":                 {limit: 3, other: podOf("a", exited(0), 0, false), want: ByReplacing},
		"room for neither":              {limit: 1, other: podOf("a", exited(0), 0, false), fix: "raise that to 2"},
		"another has the image already": {limit: 2, other: podOf("z", exited(0), 0, true), want: ByReplacingLater},
		"its restarts go with it":       {limit: 3, other: podOf("z", exited(0), 1, true), want: ByReplacingLater},
	} {
		job := &Job{BackoffLimit: tc.limit, Pods: []*Pod{pod}}
		if tc.other != nil {
			job.Pods = append(job.Pods, tc.other)
		}
		if got := routeOf(replacer, pod, Evidence{Job: job}); got.Way != tc.want || !strings.Contains(got.Fix, tc.fix) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAReplacedContainerIsStillTheSameSidecar(t *testing.T) {
	pod := newPod(done, container("mesh", running, func(c *corev1.Container) { c.Image = "aws-appmesh-envoy" }))
	pod.UID = "original"
	replace(pod, "mesh")
	summary := Summarize(pod, profiles)
	mesh := summary.Containers[1]
	if mesh.Sidecar == nil || !mesh.Sidecar.Profile.CarriesTraffic || mesh.Replacement != ReplacePending {
		t.Fatalf("got %+v", mesh)
	}
	if verdict := Decide(summary, now); verdict.Reason != WorkloadEnded || len(verdict.ToEnd()) > 0 {
		t.Errorf("%s, with %v to end", verdict, verdict.ToEnd())
	}
	pod.UID = "a copy"
	if Summarize(pod, profiles).IsBeingReplaced() {
		t.Error("a copy passes for replaced")
	}
}

func TestHowAReplacementWent(t *testing.T) {
	pulling := func(image string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: image}}
	}
	failed := corev1.PodStatus{Phase: corev1.PodFailed}
	for name, tc := range map[string]struct {
		id    string
		state corev1.ContainerState
		pod   corev1.PodStatus
		want  Replacement
	}{
		"it is stopping":            {state: exited(143).State, want: ReplacePending},
		"a new run":                 {id: "new", state: exited(0).State, want: ExitImageRan},
		"its own image was missing": {state: pulling("istio/proxyv2"), want: ReplacePending},
		"ours is":                   {state: pulling(replacer.Image), want: ExitImageMissing},
		"its own code stands":       {state: exited(143).State, pod: failed, want: ExitImageMissing},
		"an eviction": {state: exited(143).State, pod: corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"},
			want: ReplacePending},
	} {
		pod := newPod(done, proxy)
		replace(pod, "istio-proxy")
		pod.Status = tc.pod
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "istio-proxy", ContainerID: tc.id, State: tc.state}}
		if got := Summarize(pod, profiles).Containers[1].Replacement; got != tc.want {
			t.Errorf("%s: got %d, want %d", name, got, tc.want)
		}
	}
}
