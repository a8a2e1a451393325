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
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/internal/report"
)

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
