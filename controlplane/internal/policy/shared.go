package policy

import (
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
)

// sharedFacts are the same in many pods, so the cache keeps one copy of them.
type sharedFacts struct {
	onFailure, hostNetwork, unschedulable bool

	// The rest is known only once a container has exited, except for the job of a pod under OnFailure.
	job, node string
	// owner is such as job/migrate. againstReplacing names the profile of an owner that would notice a replacement.
	owner, againstReplacing string
	// nativeSidecar names one that would outlive an ordinary proxy.
	nativeSidecar string
	requests      Requests
	// indexFailures counts the earlier pods that failed at this one's index of the Job.
	indexFailures int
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

// Node is known only once a container has exited.
func (p *Pod) Node() string { return p.shared.Value().node }

// Job names the Job that owns a pod in which a container has exited, or returns "".
func (p *Pod) Job() string { return p.shared.Value().job }

// RestartingJob names the pod's Job if restarts count against it, which they do under OnFailure.
func (p *Pod) RestartingJob() string {
	if !p.shared.Value().onFailure {
		return ""
	}
	return p.Job()
}

func sharedFactsOf(pod *corev1.Pod, profiles profile.Set) sharedFacts {
	facts := sharedFacts{
		onFailure: pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure, hostNetwork: pod.Spec.HostNetwork,
		unschedulable: slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse
		}),
	}
	if facts.onFailure || hasExit(pod) { // each Job's name makes one more set of facts to keep
		facts.job = podspec.JobOf(pod)
	}
	if !hasExit(pod) {
		return facts
	}
	facts.node, facts.requests = pod.Spec.NodeName, RequestsOf(pod)
	facts.indexFailures, _ = strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation])
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		facts.owner = strings.ToLower(owner.Kind) + "/" + owner.Name
	}
	if owner := profiles.AgainstReplacing(&pod.ObjectMeta); owner != nil {
		facts.againstReplacing = owner.Name
	}
	if i := OwnNativeSidecar(pod, profiles); i >= 0 {
		facts.nativeSidecar = pod.Spec.InitContainers[i].Name
	}
	return facts
}
