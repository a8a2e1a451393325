package manualstop

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// Risk says how signalling those sidecars could fail the pod, and what would follow. It is empty if there is no such risk.
// With no initd, a sidecar's own exit code counts.
func Risk(pod *corev1.Pod, summary *policy.Pod, withoutInitd []policy.Container) string {
	if slices.ContainsFunc(summary.Workload(), func(c policy.Container) bool { return c.ExitCode != 0 }) {
		return "" // the pod fails in any case
	}
	var causes []string
	for _, sidecar := range withoutInitd {
		if cause := doubtAbout(pod, sidecar); cause != "" {
			causes = append(causes, cause)
		}
	}
	if len(causes) == 0 {
		return ""
	}
	return strings.Join(causes, ", and ") + ". " + consequence(pod)
}

func doubtAbout(pod *corev1.Pod, sidecar policy.Container) string {
	code := sidecar.Sidecar.Profile.TermExitCode
	switch {
	case code == nil:
		return sidecar.Name + " may not exit 0 when it is signalled"
	case *code != 0:
		return fmt.Sprintf("%s exits %d when it is signalled", sidecar.Name, *code)
	case shellWouldDie(pod, sidecar.Name):
		return sidecar.Name + " runs under a shell, which exits 143 when it is signalled"
	}
	return ""
}

// shellWouldDie reports whether a shell is the container's first process, but not a PID 1, which the kernel would shield.
func shellWouldDie(pod *corev1.Pod, container string) bool {
	command := specOf(pod, container).Command
	return policy.SharesProcesses(pod) && len(command) > 0 && strings.HasSuffix(command[0], "sh")
}

func consequence(pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	inJob := owner != nil && owner.Kind == "Job"
	restarts := pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	switch {
	case restarts && inJob:
		return "The kubelet would restart it, which counts against the backoffLimit of job/" + owner.Name
	case restarts:
		return "The kubelet would restart it, and the pod would stay stuck"
	case inJob:
		return "The pod would fail, and job/" + owner.Name + " would run its finished work again, or fail"
	}
	return "The pod would fail"
}

func specOf(pod *corev1.Pod, name string) corev1.Container {
	return pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name })]
}
