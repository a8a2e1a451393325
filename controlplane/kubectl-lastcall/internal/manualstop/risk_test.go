package manualstop

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
)

func decode(t *testing.T, metadata, spec, appState string) (*corev1.Pod, *policy.Pod) {
	pod := &corev1.Pod{}
	text := "{metadata: {" + metadata + "}, spec: {" + spec + "}, status: {containerStatuses: [{name: app, state: {" + appState + "}}]}}"
	if err := yaml.UnmarshalStrict([]byte(text), pod); err != nil {
		t.Fatal(err)
	}
	return pod, policy.Summarize(pod, profile.Builtin())
}

func TestWhatARescueRisks(t *testing.T) {
	const (
		inJob     = "ownerReferences: [{apiVersion: batch/v1, kind: Job, name: migrate, controller: true}]"
		never     = "restartPolicy: Never, containers: [{name: app}, "
		sql       = "{name: cloud-sql-proxy}]"
		vault     = "{name: vault-agent, command: [/bin/sh, -ec]}]"
		succeeded = "terminated: {exitCode: 0}"
	)
	for _, tc := range []struct{ metadata, spec, appState, want string }{
		{inJob, never + "{name: istio-proxy}, {name: linkerd-proxy}, " + vault, succeeded, ""},
		{
			inJob, never + sql, succeeded,
			"cloud-sql-proxy exits 143 when it is signalled. The pod would fail, and job/migrate would run its finished work again",
		},
		{inJob, never + sql, "terminated: {exitCode: 1}", ""},
		{inJob, "restartPolicy: OnFailure, containers: [{name: app}, " + sql, succeeded, "counts against the backoffLimit"},
		{inJob, never + "{name: otc-container}]", succeeded, "otc-container may not exit 0"},
		{inJob, "shareProcessNamespace: true, " + never + vault, succeeded, "runs under a shell"},
		{
			"annotations: {lastcall.dev/sidecars: db}", never + "{name: db}]", succeeded,
			"db may not exit 0 when it is signalled. The pod would fail",
		},
	} {
		_, summary := decode(t, tc.metadata, tc.spec, tc.appState)
		got := Means{}.Plan(summary, policy.Evidence{NoInitd: summary.Sidecars()}, time.Now()).Risk
		if !strings.Contains(got, tc.want) || tc.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", tc.spec, got, tc.want)
		}
	}
}

func TestAStopNeedsForceWhileTheWorkloadCanRun(t *testing.T) {
	const spec = "restartPolicy: OnFailure, containers: [{name: app}, {name: istio-proxy}]"
	for appState, refused := range map[string]bool{
		"running: {}": true, "terminated: {exitCode: 1}": true, "terminated: {exitCode: 0}": false,
	} {
		_, summary := decode(t, "annotations: {lastcall.dev/enabled: 'false', lastcall.dev/linger: 1h}", spec, appState)
		if _, got := errors.AsType[Refusal](MayStop(*summary, false)); got != refused || MayStop(*summary, true) != nil {
			t.Errorf("%s: refused is %v", appState, got)
		}
	}
}
