package controller

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

const patches, patchedByAnother = "replacements", "bare-contested"

func replacing(c *Config) { c.Replacer.Image = "lastcall:test-exit" }

func (f *fixture) Replace(ctx context.Context, summary *policy.Pod, _ string, sidecar policy.Container, _ string) error {
	f.mu.Lock()
	f.calls[patches]++
	f.mu.Unlock()
	err := f.edit(ctx, summary.Name, annotated(names.Replaced, summary.ReplacedRecord(sidecar)))
	if summary.Name == patchedByAnother {
		time.Sleep(time.Millisecond) // the cache shows that before we hear of it
		return apierrors.NewConflict(corev1.Resource("pods"), summary.Name, err)
	}
	return err
}

func (f *fixture) BackoffLimit(context.Context, string, string) (int32, error) { return 1, nil }

func (f *fixture) edit(ctx context.Context, name string, edit func(*corev1.Pod)) error {
	pods := f.Client.CoreV1().Pods("jobs")
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		edit(pod)
		_, err = pods.Update(ctx, pod, metav1.UpdateOptions{})
	}
	return err
}

func (f *fixture) expectPatches(d time.Duration, want int) {
	f.Helper()
	if got, _ := f.after(d, patches); got != want {
		f.Errorf("%d replacements, want %d", got, want)
	}
}

func ranExitImage(pod *corev1.Pod) { pod.Status.ContainerStatuses[1].ContainerID = "exit" }

func cannotPull(pod *corev1.Pod) {
	pod.Status.ContainerStatuses[1].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}
}

func TestAnInitdThatAnswersIsNeverReplaced(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("job")
		f.put("silent", outlives)
		f.expectPatches(time.Hour, 0)
	})
}

func TestOneThatMayBeThereHasItsDeadline(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("silent")
		f.expectPatches(initdDeadline, 0)
		f.expectPatches(3*time.Second, 1)
		f.expectPatches(time.Hour, 1)
	})
}

func TestTheMethodReplaceAsksForNone(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("job", annotated(names.Method, "replace"))
		f.expect(time.Hour, "job", 0, events.ImageReplaced)
	})
}

func TestABacklogWaitsForOnePodAndThenGoesAtItsRate(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("bare")
		f.expectPatches(time.Second, 1)
		for i := range 4 * replacementsPerSecond {
			f.put(fmt.Sprint("bare-", i))
		}
		f.expectPatches(time.Minute, 1)
		_ = f.edit(f.Context(), "bare", ranExitImage)
		if got, _ := f.after(2*time.Second, patches); got < replacementsPerSecond || got > 2+2*replacementsPerSecond {
			t.Errorf("%d replacements in two seconds", got)
		}
		f.put("job")
		if calls, _ := f.after(0, "job"); calls != 1 {
			t.Error("the backlog has delayed a call")
		}
		f.expectPatches(time.Minute, 1+4*replacementsPerSecond)
	})
}

func TestAnotherReplicasTrialIsOursToo(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put(patchedByAnother)
		f.expectPatches(time.Second, 1)
		f.put("bare-next")
		f.expectPatches(time.Minute, 1)
	})
}

func TestAFailedPullStopsTheNamespace(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("bare")
		f.expectPatches(time.Second, 1)
		f.put("bare-next")
		_ = f.edit(f.Context(), "bare", cannotPull)
		f.expect(time.Hour, patches, 1, events.ImageReplaced, events.CannotPullExitImage, "CannotReplace")
		if overdue := f.Overdue(time.Now()); overdue.ByReason["CannotReplace"] != 1 {
			t.Errorf("overdue: %v", overdue)
		}
	})
}

func TestARefusalIsSaidOnceAndForgottenWithItsPod(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("bare", func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "job", Controller: new(true)}}
		})
		f.expect(time.Hour, patches, 0, "CannotReplace")
		_ = f.Client.CoreV1().Pods("jobs").Delete(f.Context(), "bare", metav1.DeleteOptions{})
		if f.expectPatches(time.Minute, 0); len(f.progress.tasks) > 0 {
			t.Errorf("remembered: %v", f.progress.tasks)
		}
	})
}

func TestTheRouteObeysWhatAStopObeys(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("bare-retry", betweenRetries)
		f.put("bare-second", secondRuns)
		f.put("bare-out", annotated(names.Enabled, "false"))
		f.put("bare-deleted", deleted)
		f.put("bare-lingers", annotated(names.Linger, "2h"))
		f.expectPatches(time.Hour, 0)
	})
	withConfiguredController(t, func(c *Config) { replacing(c); c.DryRun = true }, func(f *fixture) {
		f.put("bare")
		f.expect(time.Hour, patches, 0, events.DryRun)
	})
	withConfiguredController(t, func(c *Config) { replacing(c); c.Replacer.ExcludedNamespaces = []string{"jobs"} }, func(f *fixture) {
		f.put("bare")
		f.expect(time.Hour, patches, 0, "NoInitd")
	})
}
