package controller

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

const ofMain = "istio-proxy hears of main"

func outlives(pod *corev1.Pod) {
	pod.Spec.Containers[1].Command = []string{policy.InjectedPath, "--outlive=main,second", "--", "proxy"}
}

func secondRuns(pod *corev1.Pod) {
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "second"})
	pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
		corev1.ContainerStatus{Name: "second", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}})
}

func betweenRetries(pod *corev1.Pod) { pod.Status.ContainerStatuses[0].State.Terminated.ExitCode = 1 }

func runsAgain(pod *corev1.Pod) {
	pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
}

func deleted(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }

func TestEachRunOfASidecarHearsOnceOfAContainerThatHasEnded(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("job", outlives, secondRuns)
		f.put("job", outlives, secondRuns, annotated(names.Enabled, "false"))
		f.expect(time.Hour, ofMain, 1)
		f.put("job", outlives, secondRuns, func(pod *corev1.Pod) { pod.Status.ContainerStatuses[1].ContainerID = "second" })
		f.expect(0, ofMain, 2)
		f.expect(0, "istio-proxy hears of second", 0)

		_ = f.Client.CoreV1().Pods("jobs").Delete(f.Context(), "job", metav1.DeleteOptions{})
		if f.expect(0, ofMain, 2); len(f.progress.tasks) > 0 {
			t.Errorf("remembered: %v", f.progress.tasks)
		}
	})
}

func TestASidecarThatIsStoppedOrDoesNotWaitHearsNothing(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("job", outlives)
		f.put("swapped", secondRuns)
		f.expect(time.Hour, ofMain, 0, reason.WorkloadEnded)
	})
}

func TestARetryIsGoneOnlyOnceTheKubeletHasHadTimeToReportIt(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("job", outlives, betweenRetries)
		f.put("raced", outlives, betweenRetries)
		f.expect(time.Hour, ofMain, 0)
		f.put("job", outlives, betweenRetries, deleted)
		f.put("raced", outlives, betweenRetries, deleted)
		f.expect(statusLag-time.Millisecond, ofMain, 0)
		f.put("raced", outlives, runsAgain, deleted)
		f.expect(time.Hour, ofMain, 1)
	})
}

func TestNewsThatDoesNotArriveIsGivenUpUntilADeletion(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("silent", outlives, secondRuns)
		f.expect(time.Hour, ofMain, 1+notifyRetries)
		f.put("silent", outlives, secondRuns, deleted)
		if calls, _ := f.after(time.Second, ofMain); calls < 3+notifyRetries {
			t.Errorf("%d calls", calls)
		}
	})
}

func TestOnlyASidecarThatWouldFailThePodHearsOfItsDeletion(t *testing.T) {
	const ofDeletion = "istio-proxy hears of the deletion"
	withController(t, func(f *fixture) {
		f.put("job", outlives, runsAgain)
		f.put("never", outlives, runsAgain, never, deleted)
		f.expect(time.Hour, ofDeletion, 0)
		f.put("job", outlives, runsAgain, deleted)
		f.expect(time.Hour, ofDeletion, 1)
	})
}
