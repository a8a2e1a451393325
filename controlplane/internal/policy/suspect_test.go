package policy

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// written adds the API server's note that somebody has written those fields of containers.
func written(containers string) edit {
	return func(pod *corev1.Pod) {
		fields := metav1.NewFieldsV1(`{"f:spec": {"f:containers": {` + containers + `}}}`)
		pod.ManagedFields = append(pod.ManagedFields, metav1.ManagedFieldsEntry{FieldsV1: fields})
	}
}

func TestEvidenceForASuggestionIsNoneForAStop(t *testing.T) {
	const main, other = `"k:{\"name\":\"main\"}": {".": {}, "f:name": {}}`, `"k:{\"name\":\"other\"}": `
	plain := container("other", running)
	for name, tc := range map[string]struct {
		edits []edit
		want  string
	}{
		"a server":                   {[]edit{container("other", running, command("redis-server"))}, "it runs Redis"},
		"an idle program":            {[]edit{container("other", running, command("tail", "-f"))}, "it runs tail -f"},
		"a webhook's":                {[]edit{plain, written(main)}, "a webhook has added it"},
		"whose image has been set":   {[]edit{plain, written(main), written(other + `{"f:image": {}}`)}, "a webhook has added it"},
		"the template's":             {[]edit{plain, written(main + "," + other + `{"f:name": {}}`)}, ""},
		"with no note of its making": {[]edit{plain, written(other + `{"f:image": {}}`)}, ""},
		"one that is named as work":  {[]edit{plain, written(main), annotated("lastcall.dev/workload", "main,other")}, ""},
	} {
		pod := Summarize(newPod(append([]edit{done, proxy}, tc.edits...)...), profiles)
		if why, sidecars := pod.Suspicion(); !strings.Contains(why, tc.want) || (sidecars == "other") != (tc.want != "") {
			t.Errorf("%s: got %q and %q, want %q", name, why, sidecars, tc.want)
		}
		if verdict := Decide(pod, now); verdict.Reason != reason.WorkloadRunning {
			t.Errorf("%s: %s", name, verdict)
		}
	}
}
