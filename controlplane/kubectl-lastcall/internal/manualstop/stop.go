// Package manualstop is what `kubectl lastcall stop` and `rescue` do to a pod.
package manualstop

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/report"
)

// statusLag is how long a busy kubelet may still show a sidecar as running that has exited.
const statusLag = 30 * time.Second

// Refusal is an error that says why nothing was done.
type Refusal struct{ error }

func refuse(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// MayStop applies the safety rule, but not the annotations that only make the controller hold back.
func MayStop(pod policy.Pod, force bool) error {
	if len(pod.Sidecars()) == 0 {
		return fmt.Errorf("pod/%s has no sidecar that Lastcall can stop; unless it is native, name it in the annotation %s",
			pod.Name, names.Sidecars)
	}
	asked := *pod.Annotations
	asked.OptOut, asked.KeepOnFailure, asked.Linger = policy.NoOptOut, false, 0
	pod.Annotations, pod.Deleting, pod.Manager = &asked, false, nil
	verdict := policy.Decide(&pod, time.Now())
	if force || verdict.WorkloadHasEnded() || verdict.Reason == reason.Finished {
		return nil
	}
	return refuse("pod/%s may still need its sidecars (%s); use --force to stop them anyway", pod.Name, verdict)
}

// Stop ends a sidecar through its initd, and says how it ended.
func Stop(ctx context.Context, c *cluster.Cluster, pod *policy.Pod, sidecar policy.Container, why string) (string, error) {
	if err := c.KillInitd(ctx, pod, sidecar, why); err != nil {
		return failUnlessStopped(ctx, c, pod, sidecar, err)
	}
	return awaitExit(ctx, c, pod, sidecar, pod.GraceFor(sidecar)+statusLag)
}

// failUnlessStopped allows for the controller having got there first. Its initd is then gone, and the API has yet to say so.
func failUnlessStopped(ctx context.Context, c *cluster.Cluster, pod *policy.Pod, sidecar policy.Container, failure error) (string, error) {
	if outcome, err := awaitExit(ctx, c, pod, sidecar, statusLag); err == nil {
		return outcome, nil
	}
	return "", failure
}

// awaitExit returns how this run of the sidecar ended.
func awaitExit(
	ctx context.Context, c *cluster.Cluster, pod *policy.Pod, sidecar policy.Container, timeout time.Duration,
) (outcome string, err error) {
	err = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		current, err := c.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && current.UID != pod.UID {
			outcome = "stopped, and the pod is gone"
			return true, nil
		} else if err != nil {
			return false, err
		}
		containers := policy.Summarize(current, c.Profiles).Containers
		now := containers[policy.IndexOf(containers, sidecar.Name)]
		switch {
		case now.Ended():
			outcome = howItStopped(current, now)
		case now.State != policy.Running || now.Run != sidecar.Run:
			outcome = restarted
		}
		return outcome != "", nil
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return "", fmt.Errorf("%s is still running after %s", sidecar.Name, timeout)
	}
	return outcome, err
}

func howItStopped(pod *corev1.Pod, sidecar policy.Container) string {
	outcome := fmt.Sprintf("stopped with exit code %d", sidecar.ExitCode)
	if report.Find(podspec.StatusOf(pod.Status.ContainerStatuses, sidecar.Name).State.Terminated.Message).WorkloadExitCode != 0 {
		outcome += ", which is the workload's"
	}
	return outcome
}

const restarted = "stopped, but the kubelet restarts it"
