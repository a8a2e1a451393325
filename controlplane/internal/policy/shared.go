package policy

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
)

// sharedFacts are what the pods of one Job have in common.
type sharedFacts struct {
	job                    string
	onFailure, hostNetwork bool
	// pullSecrets are joined by commas.
	pullSecrets string
	requests    Requests
}

// Requests are what a pod keeps reserved on its node, although some of its containers have exited.
type Requests struct{ MilliCPU, Memory int64 }

// RequestsOf adds them up as the scheduler does.
func RequestsOf(pod *corev1.Pod) Requests {
	list := resource.PodRequests(pod, resource.PodResourcesOptions{})
	return Requests{list.Cpu().MilliValue(), list.Memory().Value()}
}

// Requests are known only once a container has exited.
func (p *Pod) Requests() Requests { return p.shared.Value().requests }

// RestartingJob names the pod's Job if restarts count against it, which they do under OnFailure.
func (p *Pod) RestartingJob() string {
	if facts := p.shared.Value(); facts.onFailure {
		return facts.job
	}
	return ""
}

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
	facts.job, facts.onFailure, facts.hostNetwork = JobOf(pod), pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure, pod.Spec.HostNetwork
	for _, secret := range pod.Spec.ImagePullSecrets {
		facts.pullSecrets += secret.Name + ","
	}
	if hasExit(pod) {
		facts.requests = RequestsOf(pod)
	}
	return facts
}
