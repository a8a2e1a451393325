package policy

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// sharedFacts are what the pods of one Job have in common.
type sharedFacts struct {
	restartingJob string
	// pullSecrets are joined by commas.
	pullSecrets string
}

// RestartingJob names the pod's Job if restarts count against it, which they do under OnFailure.
func (p *Pod) RestartingJob() string { return p.shared.Value().restartingJob }

func (p *Pod) hasPullSecret(name string) bool {
	return slices.Contains(strings.Split(p.shared.Value().pullSecrets, ","), name)
}

// JobOf names the Job that owns a pod, or returns "".
func JobOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" && owner.APIVersion == "batch/v1" {
		return owner.Name
	}
	return ""
}

func sharedFactsOf(pod *corev1.Pod) (facts sharedFacts) {
	if pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure {
		facts.restartingJob = JobOf(pod)
	}
	for _, secret := range pod.Spec.ImagePullSecrets {
		facts.pullSecrets += secret.Name + ","
	}
	return facts
}
