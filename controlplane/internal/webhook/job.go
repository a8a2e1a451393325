package webhook

import (
	"encoding/json"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// nesting is the metadata at each level of a Job or a CronJob, and nothing else of it.
type nesting struct {
	Metadata struct{ Labels, Annotations map[string]string }
	Spec     struct{ JobTemplate, Template *nesting }
}

func (n *nesting) metadata() *metav1.ObjectMeta {
	if n == nil {
		return &metav1.ObjectMeta{}
	}
	return &metav1.ObjectMeta{Labels: n.Metadata.Labels, Annotations: n.Metadata.Annotations}
}

// reviewJob changes nothing. It is there because a pod never shows an annotation that was put on its Job.
func reviewJob(request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	var outer nesting
	if json.Unmarshal(request.Object.Raw, &outer) != nil {
		return allow(request, nil)
	}
	job := outer.Spec.JobTemplate
	if job == nil {
		return allow(request, policy.Misplaced("Job", outer.metadata(), outer.Spec.Template.metadata()))
	}
	pod := job.Spec.Template.metadata()
	return allow(request, append(policy.Misplaced("CronJob", outer.metadata(), pod), policy.Misplaced("Job", job.metadata(), pod)...))
}
