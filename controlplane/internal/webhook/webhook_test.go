package webhook

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/hack/property"
)

const meshedPod = `{"metadata": {}, "spec": {"restartPolicy": "Never",
	"containers": [{"name": "main", "novelty": 1}, {"name": "istio-proxy", "image": "auto", "novelty": 2}]}}`

func newHandler(dryRun bool) *Handler {
	injector := inject.Injector{Profiles: profile.Builtin(), Image: "lastcall:test"}
	return New(func(_ context.Context, namespace string, pod *corev1.Pod) inject.Result {
		if pod.Name == "trips-a-bug" {
			panic("oops")
		}
		if namespace == "opted-out" {
			return injector.With(policy.Defaults{OptOut: policy.NamespaceOptedOut}).Plan(pod, nil)
		}
		return injector.Plan(pod, nil)
	}, dryRun, nil, metrics.New(), zerolog.Nop())
}

func admit(t *testing.T, h *Handler, namespace, pod string, fields ...string) *admissionv1.AdmissionResponse {
	t.Helper()
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/",
		strings.NewReader(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
		"request": {`+strings.Join(fields, "")+`"uid": "42", "kind": {"kind": "Pod"}, "operation": "CREATE",
		"namespace": "`+namespace+`", "object": `+pod+`}}`)))
	var review admissionv1.AdmissionReview
	err := json.Unmarshal(recorder.Body.Bytes(), &review)
	if err != nil || review.Kind != "AdmissionReview" || review.Response.UID != "42" || !review.Response.Allowed {
		t.Fatalf("not admitted: %s", recorder.Body)
	}
	return review.Response
}

func TestAPanicIsCountedAndNamesThePod(t *testing.T) {
	var log strings.Builder
	h := newHandler(false)
	h.guard.Log = zerolog.New(&log)
	admit(t, h, "default", `{"metadata": {"name": "trips-a-bug"}}`)
	if panics := testutil.ToFloat64(h.metrics.Panics); panics != 1 || !strings.Contains(log.String(), `"pod":"default/trips-a-bug"`) {
		t.Errorf("%v panics, and the log has %s", panics, &log)
	}
}

func TestUnknownFieldsMoveWithTheirContainers(t *testing.T) {
	patch, err := jsonpatch.DecodePatch(admit(t, newHandler(false), "default", meshedPod).Patch)
	if err != nil {
		t.Fatal(err)
	}
	patched, err := patch.Apply([]byte(meshedPod))
	var pod struct {
		Spec struct {
			Containers []struct {
				Name    string
				Novelty int
			}
		}
	}
	_ = json.Unmarshal(patched, &pod)
	if c := pod.Spec.Containers; err != nil || c[0].Name != "istio-proxy" || c[0].Novelty != 2 || c[1].Novelty != 1 {
		t.Errorf("got %s, %v", patched, err)
	}
}

func TestNoPodIsRejected(t *testing.T) {
	for name, tc := range map[string]struct {
		dryRun                  bool
		namespace, pod, warning string
	}{
		"namespace opted out": {namespace: "opted-out", pod: meshedPod},
		"dry run":             {dryRun: true, pod: meshedPod, warning: "would inject"},
		"unreadable":          {pod: `{"spec": {"containers": 7}}`, warning: "cannot read the pod"},
		"a bug of ours":       {pod: `{"metadata": {"name": "trips-a-bug"}}`, warning: "internal error"},
		"a decoding bomb": {
			pod: `{"spec": {"containers": [{}` + strings.Repeat(",{}", maxObjects) + `]}}`, warning: "more than 20000 objects",
		},
	} {
		response := admit(t, newHandler(tc.dryRun), tc.namespace, tc.pod)
		if response.Patch != nil || !strings.Contains(strings.Join(response.Warnings, ""), tc.warning) {
			t.Errorf("%s: patch %s, warnings %q", name, response.Patch, response.Warnings)
		}
	}
}

func TestAnOptedOutNamespaceHasAnEarlierInjectionUndone(t *testing.T) {
	pod := []byte(meshedPod)
	for _, namespace := range []string{"default", "opted-out"} {
		patch, err := jsonpatch.DecodePatch(admit(t, newHandler(false), namespace, string(pod)).Patch)
		if err == nil {
			pod, err = patch.Apply(pod)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if !jsonpatch.Equal(pod, []byte(meshedPod)) {
		t.Errorf("got %s", pod)
	}
}

func TestAJobIsWarnedOfWhatBelongsOnItsPods(t *testing.T) {
	const (
		ours     = `"metadata": {"annotations": {"lastcall.dev/sidecars": "db", "note": ""}}`
		optedOut = `"metadata": {"labels": {"lastcall.dev/enabled": "false"}}`
	)
	for object, want := range map[string]string{
		`{` + ours + `}`: `"lastcall.dev/sidecars" has no effect on the Job itself`,
		`{` + optedOut + `, "spec": {"template": {` + ours + `}}}`: `"lastcall.dev/enabled" has no effect on the Job itself`,
		`{` + ours + `, "spec": {"jobTemplate": {}}}`:              "on the CronJob itself",
		`{"spec": {"jobTemplate": {` + ours + `}}}`:                "on the Job itself",
		`{` + ours + `, "spec": {"template": {` + ours + `}}}`:     "",
		`{"spec": 7}`: "",
	} {
		response := reviewJob(&admissionv1.AdmissionRequest{Object: runtime.RawExtension{Raw: []byte(object)}})
		got := strings.Join(response.Warnings, "\n")
		if !response.Allowed || !strings.Contains(got, want) || len(response.Warnings) != min(1, len(want)) {
			t.Errorf("%s: got %q", object, got)
		}
	}
}

// endless counts what is read of it.
type endless struct{ read int }

func (e *endless) Read(buffer []byte) (int, error) {
	e.read += len(buffer)
	return len(buffer), nil
}

func TestOversizedRequestsAreNotRead(t *testing.T) {
	for declared, mostRead := range map[int64]int{maxBodyBytes + 1: 0, -1: maxBodyBytes + 1} {
		body, recorder := &endless{}, httptest.NewRecorder()
		request := httptest.NewRequest(http.MethodPost, "/", io.NopCloser(body))
		request.ContentLength = declared
		newHandler(false).ServeHTTP(recorder, request)
		if recorder.Code != http.StatusRequestEntityTooLarge || body.read > mostRead {
			t.Errorf("length %d: status %d after %d bytes", declared, recorder.Code, body.read)
		}
	}
}

func TestGarbageIsRefused(t *testing.T) {
	for _, body := range []string{"", "{}", "[", strings.Repeat("[", 100_000)} {
		recorder := httptest.NewRecorder()
		newHandler(false).ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		if recorder.Code != http.StatusBadRequest {
			t.Errorf("%.10q: status %d", body, recorder.Code)
		}
	}
}

// The API server decodes a pod before it asks us, so the fuzzer's pods take that route too.
func FuzzReview(f *testing.F) {
	checkSeed := property.SoundSeeds(f, meshedPod, `{
		"metadata": {"annotations": {"lastcall.dev/wrap-workload": "true", "lastcall.dev/sidecars": "db"}},
		"spec": {"restartPolicy": "OnFailure", "initContainers": [{"name": "istio-init", "args": ["-d", "22"]}],
		"containers": [{"name": "main", "command": ["a"]},
			{"name": "istio-proxy", "image": "auto", "lifecycle": {"preStop": {"sleep": {"seconds": 1}}}},
		{"name": "db", "command": ["b"], "ports": [{"name": "p", "containerPort": 1}], "readinessProbe": {"tcpSocket": {"port": "p"}}}]}}`)
	handler := newHandler(false)
	f.Fuzz(func(t *testing.T, text string) {
		var pod corev1.Pod
		if json.Unmarshal([]byte(text), &pod) != nil || pod.Name == "trips-a-bug" {
			checkSeed(t, text, false)
			return
		}
		encoded, _ := json.Marshal(pod)
		response := admit(t, handler, "default", string(encoded))
		if strings.Contains(strings.Join(response.Warnings, ""), "internal error") {
			t.Fatal("planning panicked")
		}
		checkSeed(t, text, response.Patch != nil)
		if response.Patch == nil {
			return
		}
		patch, err := jsonpatch.DecodePatch(response.Patch)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := patch.Apply(encoded); err != nil {
			t.Fatalf("the API server would reject the pod, because %s does not apply: %v", response.Patch, err)
		}
	})
}

func withMetadata(metadata string) string { return strings.Replace(meshedPod, "{}", metadata, 1) }

func TestADryRunTellsThePodsOwner(t *testing.T) {
	var recorded []events.Event
	var log strings.Builder
	h := newHandler(true)
	h.record, h.log = func(event events.Event) { recorded = append(recorded, event) }, zerolog.New(&log)
	owned := withMetadata(`{"generateName": "migrate-", "ownerReferences": [{"kind": "Job", "name": "migrate", "controller": true}]}`)
	admit(t, h, "jobs", owned)
	admit(t, h, "jobs", owned, `"dryRun": true,`)
	admit(t, h, "jobs", withMetadata(`{"name": "bare"}`))
	if len(recorded) != 1 || recorded[0].Owner.Name != "migrate" || !strings.Contains(recorded[0].Message, "by method initd") {
		t.Errorf("recorded %+v", recorded)
	}
	if !strings.Contains(log.String(), `"pod":"jobs/bare"`) {
		t.Errorf("the log has %s", &log)
	}
}

func TestTrialsCountInNoMetric(t *testing.T) {
	h := newHandler(false)
	admit(t, h, "jobs", meshedPod, `"dryRun": true,`)
	admit(t, h, "jobs", withMetadata(`{"generateName": "lastcall-check-"}`))
	if series := testutil.CollectAndCount(h.metrics.Admissions) + testutil.CollectAndCount(h.metrics.Methods); series > 0 {
		t.Errorf("there are %d series", series)
	}
}
