package policy

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
)

func TestWhatAJobDoesOnceItsPodEnds(t *testing.T) {
	one, two := new(int32(1)), new(int32(2))
	perIndex := Job{Completions: one, Active: 1, BackoffLimit: 9, BackoffLimitPerIndex: one}
	secondTry := annotated(batchv1.JobIndexFailureCountAnnotation, "1")
	failedSibling := []*Pod{Summarize(newPod(failed, proxy), profiles)}
	failedSibling[0].UID = "another"
	for name, tc := range map[string]struct {
		edits []edit
		job   Job
		want  Sequel
	}{
		"its only pod":          {[]edit{done}, Job{Completions: one, Active: 1}, JobCompletes},
		"its last pod":          {[]edit{done}, Job{Completions: two, Succeeded: 1, Active: 1}, JobCompletes},
		"one of two at once":    {[]edit{done}, Job{Completions: two, Active: 2}, JobCompletes},
		"the first of two":      {[]edit{done}, Job{Completions: two, Active: 1}, JobStartsMorePods},
		"beside a failure":      {[]edit{done}, Job{Completions: two, Active: 2, Pods: failedSibling}, JobFails},
		"a work queue":          {[]edit{done}, Job{Active: 2, BackoffLimit: 1, Pods: failedSibling}, JobCompletes},
		"a failure":             {[]edit{failed}, Job{Completions: one, Active: 1, BackoffLimit: 1}, JobRetries},
		"the last failure":      {[]edit{failed}, Job{Completions: one, Active: 1, BackoffLimit: 1, Failed: 1}, JobFails},
		"two failures at once":  {[]edit{failed}, Job{Completions: two, Active: 2, BackoffLimit: 1, Pods: failedSibling}, JobFails},
		"one that is ignored":   {[]edit{failed}, Job{Completions: one, Active: 1, FailureRules: onExit("Ignore", "", 1)}, JobRetries},
		"one that is fatal":     {[]edit{failed}, Job{Completions: one, BackoffLimit: 6, FailureRules: onExit("FailJob", "", 1)}, JobFails},
		"an index's first":      {[]edit{failed}, perIndex, JobRetries},
		"an index's last":       {[]edit{failed, secondTry}, perIndex, JobFails},
		"after a failed index":  {[]edit{done}, Job{Completions: two, Active: 1, HasFailedIndex: true}, JobFails},
		"a Job that has gone":   {[]edit{done}, Job{Gone: true}, ""},
		"beside a suspect":      {[]edit{done, container("log-sidecar", running)}, Job{Completions: one, Active: 1}, JobCompletes},
		"beside work that runs": {[]edit{done, container("upload", running)}, Job{Completions: one, Active: 1}, ""},
	} {
		if got := Summarize(newPod(append(tc.edits, proxy)...), profiles).Outcome(&tc.job); got.Job != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
