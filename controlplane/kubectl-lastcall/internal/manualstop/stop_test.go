package manualstop

import (
	"errors"
	"testing"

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
