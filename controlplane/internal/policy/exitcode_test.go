package policy

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
)

func TestTheCodeWithWhichInitdExits(t *testing.T) {
	ruleFor := func(container *string) *Job {
		codes := &batchv1.PodFailurePolicyOnExitCodesRequirement{ContainerName: container}
		return &Job{FailureRules: []batchv1.PodFailurePolicyRule{{OnExitCodes: codes}}}
	}
	failedForGood := container("main", exited(42), own("Never"))
	for name, tc := range map[string]struct {
		edits []edit
		job   *Job
		want  uint8
	}{
		"the work has succeeded":    {[]edit{done, proxy}, &Job{}, 0},
		"it has failed":             {[]edit{failedForGood, proxy}, &Job{}, 42},
		"its second container has":  {[]edit{done, container("second", exited(3)), container("third", exited(4)), proxy}, &Job{}, 3},
		"only another sidecar has":  {[]edit{done, proxy, container("vault-agent", exited(3))}, &Job{}, 0},
		"the code is out of range":  {[]edit{container("main", exited(-1)), proxy}, &Job{}, 0},
		"the kubelet would restart": {[]edit{onFailure, failedForGood, proxy}, &Job{}, 0},
		"a rule of the sidecar would": {
			[]edit{failedForGood, container("istio-proxy", running, own("Never"), rule("Restart", "In", 42))}, &Job{}, 0,
		},
		"the Job cannot be read":   {[]edit{failedForGood, proxy}, nil, 0},
		"a rule names the sidecar": {[]edit{failedForGood, proxy}, ruleFor(new("istio-proxy")), 0},
		"it names the workload":    {[]edit{failedForGood, proxy}, ruleFor(new("main")), 42},
		"it names none":            {[]edit{failedForGood, proxy}, ruleFor(nil), 42},
	} {
		pod := Summarize(newPod(tc.edits...), profiles)
		if got := pod.ExitCodeFor(pod.Sidecars()[0], tc.job); got != tc.want {
			t.Errorf("%s: got %d, want %d", name, got, tc.want)
		}
	}
}
