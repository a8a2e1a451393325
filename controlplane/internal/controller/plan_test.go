package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

const signals, rehearsals, replacements = "signals", "rehearsals", "replacements"

func byDefault(c *Config) {
	c.Planner = policy.Planner{Image: "lastcall:test", ExitImage: "lastcall:test-exit"}
}
func replacing(c *Config) { byDefault(c); c.Planner.ReplacesAny = true }

// meshed makes the proxy one that is certain to exit 0.
var meshed = annotated("sidecar.istio.io/status", "{}")

func inJob(pod *corev1.Pod) {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "job", Controller: new(true)}}
}

// Take also plays a kubelet that runs each ephemeral container at once.
func (f *fixture) Take(ctx context.Context, planner policy.Planner, summary *policy.Pod, _ string, steps []policy.Step) error {
	if strings.HasSuffix(summary.Name, "unlucky") {
		return apierrors.NewInternalError(errors.New("a webhook is down"))
	}
	f.mu.Lock()
	f.calls[map[policy.Action]string{policy.Signal: signals, policy.Rehearse: rehearsals, policy.Replace: replacements}[steps[0].Action]]++
	f.mu.Unlock()
	pods := f.Client.CoreV1().Pods("jobs")
	pod, err := pods.Get(ctx, summary.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if steps[0].Action == policy.Replace {
		annotated(names.Replaced, policy.ReplacedRecord(pod, steps))(pod)
	} else {
		added := planner.ContainerFor(pod, summary, steps[0])
		pod.Spec.EphemeralContainers = append(pod.Spec.EphemeralContainers, added)
		pod.Status.EphemeralContainerStatuses = append(pod.Status.EphemeralContainerStatuses, corev1.ContainerStatus{
			Name: added.Name, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.Now()}},
		})
	}
	_, err = pods.Update(ctx, pod, metav1.UpdateOptions{})
	time.Sleep(time.Millisecond) // so that the cache shows it, as the real patch's version check ensures
	return err
}

func (f *fixture) expectCount(d time.Duration, what string, want int) {
	f.Helper()
	if got, _ := f.after(d, what); got != want {
		f.Errorf("%d %s, want %d", got, what, want)
	}
}

func (f *fixture) putJob(limit int32) {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: batchv1.JobSpec{BackoffLimit: &limit}}
	_ = f.Jobs.Jobs("jobs").Delete(f.Context(), "job", metav1.DeleteOptions{})
	_, _ = f.Jobs.Jobs("jobs").Create(f.Context(), job, metav1.CreateOptions{})
}

func TestAnInitdThatAnswersNeedsNothingMore(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("job", meshed)
		f.put("silent", outlives)
		f.expectCount(time.Hour, signals, 0)
		f.expectCount(0, rehearsals, 0)
	})
}

func TestASignalDoesNotWaitForACallThatIsSwallowed(t *testing.T) {
	withConfiguredController(t, byDefault, func(f *fixture) {
		f.put("silent-mesh", meshed)
		f.expectCount(policy.SignalPatience-time.Millisecond, signals, 0)
		f.expect(10*time.Millisecond, signals, 1, reason.Signalled)
		f.expect(time.Hour, signals, 1, reason.Signalled, "NoInitd")
	})
}

func TestAReplacementWaitsForAnInitdThatMayBeThere(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("silent")
		f.expectCount(policy.InitdPatience-time.Millisecond, rehearsals, 0)
		f.expectCount(3*time.Second, replacements, 1)
		f.expectCount(time.Hour, replacements, 1)
	})
}

func TestALaterSidecarHasItsOwnTimeToAnswer(t *testing.T) {
	helper := func(state corev1.ContainerState) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "vault-agent", Command: []string{policy.InjectedPath}})
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: "vault-agent", State: state})
		}
	}
	withConfiguredController(t, replacing, func(f *fixture) {
		f.put("silent-mesh", helper(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}))
		f.expectCount(time.Minute, replacements, 0)
		f.put("silent-mesh", helper(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}))
		f.expectCount(policy.InitdPatience-time.Millisecond, replacements, 0)
		f.expectCount(5*time.Second, replacements, 1)
	})
}

func TestAnImageIsReplacedOnlyOnRequest(t *testing.T) {
	withConfiguredController(t, byDefault, func(f *fixture) {
		f.put("bare")
		f.expect(time.Hour, rehearsals, 0, "NoInitd")
		if overdue := f.Overdue(time.Now()); overdue.ByReason["NoInitd"] != 1 {
			t.Errorf("overdue: %v", overdue)
		}
		f.put("job", annotated(names.Method, "replace"))
		f.expect(time.Second, "job", 0, "NoInitd", reason.ImageReplaced)
	})
}

func TestABacklogGoesAtItsRateAndNoRehearsalGrowsOld(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		for i := range 4 * delivery.PodsPerSecond {
			f.put(fmt.Sprint("bare-", i))
		}
		rehearsed, _ := f.after(2*time.Second+10*time.Millisecond, rehearsals)
		if replaced, _ := f.after(0, replacements); rehearsed != 1+2*delivery.PodsPerSecond || replaced != rehearsed {
			t.Errorf("%d rehearsals and %d replacements in two seconds", rehearsed, replaced)
		}
		f.put("job")
		f.expectCount(0, "job", 1)
		f.expectCount(time.Minute, replacements, 4*delivery.PodsPerSecond)
	})
}

func TestANodeIsNotAskedForMorePullsThanItAllows(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		for i := range 20 {
			f.put(fmt.Sprint("bare-", i), func(pod *corev1.Pod) {
				pod.Spec.NodeName, pod.Spec.Containers[1].ImagePullPolicy = fmt.Sprint("node-", i%2), corev1.PullAlways
			})
		}
		f.expectCount(2500*time.Millisecond, replacements, 6)
		f.expectCount(time.Minute, replacements, 20)
	})
}

func TestAPodThatIsLeftSaysSoOnceAndEndsWhenItsJobHasRoom(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.putJob(1)
		f.put("bare", inJob)
		f.expect(time.Hour, rehearsals, 0, "CannotReplace")
		if overdue := f.Overdue(time.Now()); overdue.ByReason["CannotReplace"] != 1 {
			t.Errorf("overdue: %v", overdue)
		}
		f.putJob(2)
		f.expectCount(longestPlanInterval, replacements, 1)
		_ = f.Client.CoreV1().Pods("jobs").Delete(f.Context(), "bare", metav1.DeleteOptions{})
		if f.expectCount(time.Second, replacements, 1); len(f.progress.tasks) > 0 {
			t.Errorf("remembered: %v", f.progress.tasks)
		}
	})
}

func TestTheNextPodOfAJobGoesAsSoonAsItIsItsTurn(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		f.putJob(6)
		f.put("bare-a", inJob)
		f.put("bare-b", inJob)
		f.expectCount(time.Hour, replacements, 1)
		_ = f.Client.CoreV1().Pods("jobs").Delete(f.Context(), "bare-a", metav1.DeleteOptions{})
		f.expectCount(time.Second, replacements, 2)
	})
}

func TestAPatchThatKeepsFailingGetsAWarning(t *testing.T) {
	withConfiguredController(t, byDefault, func(f *fixture) {
		f.put("bare-unlucky", meshed)
		f.expect(warnAfter/2, signals, 0)
		f.expect(time.Hour, signals, 0, "CannotReplace")
	})
}

func TestNoInitdIsCalledInAPodThatWouldThenFail(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("job", func(pod *corev1.Pod) {
			pod.Spec.RestartPolicy, pod.Spec.Containers = corev1.RestartPolicyNever, append(pod.Spec.Containers,
				corev1.Container{Name: "vault-agent"})
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
				Name: "vault-agent", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137}},
			})
		})
		f.expect(time.Hour, "job", 0, "LeftRunning")
	})
}

func TestThePlanObeysWhatAStopObeys(t *testing.T) {
	withConfiguredController(t, replacing, func(f *fixture) {
		for name, edit := range map[string]func(*corev1.Pod){
			"retry": betweenRetries, "second": secondRuns, "out": annotated(names.Enabled, "false"), "deleted": deleted,
			"lingers": annotated(names.Linger, "2h"),
		} {
			f.put("bare-"+name, edit)
			f.put("bare-meshed-"+name, edit, meshed)
		}
		f.expectCount(time.Hour, signals, 0)
		f.expectCount(0, rehearsals, 0)
	})
	withConfiguredController(t, func(c *Config) { replacing(c); c.DryRun = true }, func(f *fixture) {
		f.put("bare")
		f.expect(time.Hour, rehearsals, 0, reason.DryRun, reason.DryRun) // the promise, and what would follow
		f.put("silent-mesh", meshed)
		f.expect(time.Hour, signals, 0, reason.DryRun, reason.DryRun, reason.DryRun, reason.DryRun)
	})
	withConfiguredController(t, func(c *Config) { replacing(c); c.Planner.ExcludedNamespaces = []string{"jobs"} }, func(f *fixture) {
		f.put("bare", meshed)
		f.expect(time.Hour, signals, 0, "NoInitd")
	})
}
