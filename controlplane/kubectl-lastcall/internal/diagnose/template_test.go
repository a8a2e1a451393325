package diagnose

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/names"
)

func TestWhatBecomesOfATemplate(t *testing.T) {
	lastcall := Lastcall{
		Injector: inject.Injector{Profiles: profile.Builtin(), Image: "lastcall", NativeSidecars: true, Route: policy.RouteAny},
		Admits:   true, Planner: policy.Planner{Image: "lastcall", ExitImage: "lastcall:exit", ReplacesAny: true},
	}
	db := []step{with("db"), serving("db"), annotated(names.Sidecars, "db")}
	hasCommand := func(f *Facts) { f.Pod.Spec.Containers[0].Command = []string{"/app"} }
	anyCode := func(job *batchv1.JobSpec) {
		rule := batchv1.PodFailurePolicyRule{OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{}}
		job.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{rule}}
	}
	noRetries := func(job *batchv1.JobSpec) { job.BackoffLimit = new(int32(0)) }
	replace := annotated(names.Method, "replace")
	for name, tc := range map[string]struct {
		steps         []step
		job           func(*batchv1.JobSpec)
		want, warning string
	}{
		"no sidecar":    {nil, nil, "no  [] []", ""},
		"opted out":     {[]step{bare, annotated(names.Enabled, "false")}, nil, "no  [] []", ""},
		"a wrapper":     {[]step{bare, meshed, hasCommand}, nil, "yes initd [{istio-proxy wrapper}] []", ""},
		"a hook":        {[]step{bare, meshed}, nil, "yes initd [{istio-proxy hook}] [istio-proxy app]", ""},
		"native":        {db, nil, "yes native [] [app]", ""},
		"a policy":      {db, anyCode, "yes replace [] []", ""},
		"a typing slip": {[]step{bare, replace, annotated(names.Grace, "soon")}, nil, "yes replace [] []", "not a duration"},
		"a signal":      {[]step{bare, meshed, replace}, nil, "yes signal [] []", ""},
		"a guard":       {[]step{with(proxy, "/odd"), replace}, nil, "yes initd [] []", "its pods hang"},
		"a low limit":   {[]step{bare, replace, onFailure}, noRetries, "yes initd [] []", "backoffLimit of 0"},
	} {
		job := &batchv1.JobSpec{}
		if tc.job != nil {
			tc.job(job)
		}
		pod := factsAfter(tc.steps...).Pod
		pod.Status = corev1.PodStatus{}
		// An installation that works has injected the trial pod already.
		for _, admitted := range []*corev1.Pod{pod, lastcall.Preview(pod).Pod} {
			got := lastcall.Template(job, admitted)
			warnings := strings.Join(got.Warnings, "")
			if fmt.Sprintf("%s %s %v %v", got.Depends, got.Method, got.Holds, got.Order) != tc.want ||
				!strings.Contains(warnings, tc.warning) || tc.warning == "" && warnings != "" {
				t.Errorf("%s: got %+v", name, got)
			}
		}
	}

	madeNative := lastcall.Preview(factsAfter(db...).Pod).Pod
	manifest := &batchv1.JobSpec{Template: corev1.PodTemplateSpec{ObjectMeta: madeNative.ObjectMeta, Spec: madeNative.Spec}}
	if got := lastcall.Template(manifest, madeNative); got.Depends != Independent {
		t.Errorf("made native in a manifest: got %+v", got)
	}
}
