package pods

import (
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/internal/names"
)

// JobList is a YAML List of that many Jobs, each with a workload and a sidecar.
func JobList(jobs int, options ...Option) string {
	base := []Option{Work("main", ""), With(Standin("agent", "agent")), Annotate(names.Sidecars, "agent")}
	job := Job(New("job", append(base, options...)...))
	job.TypeMeta = metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}
	item, _ := yaml.Marshal([]*batchv1.Job{job}) // cannot fail for this type
	return "kind: List\nitems:\n" + strings.Repeat(string(item), jobs)
}
