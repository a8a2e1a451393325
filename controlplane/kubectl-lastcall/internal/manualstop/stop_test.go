package manualstop

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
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

func TestACallThatFindsNoInitdFailsOnlyIfTheSidecarRunsOn(t *testing.T) {
	for exitShowsAfter, want := range map[time.Duration]error{0: nil, 25 * time.Second: nil, time.Minute: cluster.ErrNoInitd} {
		synctest.Test(t, func(t *testing.T) {
			pod, _ := decode(t, "name: job", "restartPolicy: Never, containers: [{name: app}, {name: istio-proxy}]", "terminated: {}")
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
				corev1.ContainerStatus{Name: "istio-proxy", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}})
			c := &cluster.Cluster{Interface: fake.NewClientset(pod), Profiles: profile.Builtin()}
			summary := policy.Summarize(pod, c.Profiles)
			kubelet := time.AfterFunc(exitShowsAfter, func() {
				pod.Status.ContainerStatuses[1].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
				if _, err := c.CoreV1().Pods("").UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}); err != nil {
					t.Error(err)
				}
			})
			defer kubelet.Stop()

			outcome, err := failUnlessStopped(t.Context(), c, summary, summary.RunningSidecars()[0], cluster.ErrNoInitd)
			if !errors.Is(err, want) || (outcome == "stopped with exit code 0") != (want == nil) {
				t.Errorf("with a status that is %s late, got %q and %v", exitShowsAfter, outcome, err)
			}
		})
	}
}
