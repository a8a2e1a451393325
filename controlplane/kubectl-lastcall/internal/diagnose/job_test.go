package diagnose

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestHowAJobHasEnded(t *testing.T) {
	reported := status(proxy, func(s *corev1.ContainerStatus) { s.State.Terminated.Message = `initd: {"restarts":2,"killed":true}` })
	lastPod := factsAfter(injected, exited("app", 3), exited(proxy, 0), reported, failed).Pod
	for _, tc := range []struct {
		condition batchv1.JobConditionType
		holds     corev1.ConditionStatus
		lastPod   *corev1.Pod
		state     string
		message   string
	}{
		{batchv1.JobComplete, corev1.ConditionTrue, nil, "Complete", "completed at"},
		{batchv1.JobFailed, corev1.ConditionTrue, nil, "Failed", "(TheReason)"},
		{
			batchv1.JobFailed, corev1.ConditionTrue, lastPod, "Failed",
			"failed; app exited 3 (Error); initd restarted istio-proxy (restarts: 2); initd killed",
		},
		{batchv1.JobSuspended, corev1.ConditionTrue, nil, "Suspended", "was suspended"},
		{batchv1.JobSuspended, corev1.ConditionFalse, nil, "NoPod", "kubectl describe job"},
	} {
		job := &batchv1.Job{
			Status: batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: tc.condition, Status: tc.holds, Reason: "TheReason"}}},
		}
		if got := Job(job, tc.lastPod); got.State != tc.state || !strings.Contains(got.Message, tc.message) {
			t.Errorf("%s=%s: got %+v", tc.condition, tc.holds, got)
		}
	}
}
