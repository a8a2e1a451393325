package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
)

func (c *checker) checkReplicas(ctx context.Context) CheckResult {
	deployment, err := c.AppsV1().Deployments(c.Home).Get(ctx, installation.Controlplane, metav1.GetOptions{})
	if err != nil {
		return failure(err, reapply)
	}
	var replicas []corev1.Pod // the counts will do, for a caller who may not list them
	ours := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(deployment.Spec.Selector)}
	if list, err := c.CoreV1().Pods(c.Home).List(ctx, ours); err == nil {
		replicas = list.Items
	}
	return judgeReplicas(deployment, replicas, c.Config.DryRun)
}

func judgeReplicas(deployment *appsv1.Deployment, replicas []corev1.Pod, dryRun bool) CheckResult {
	wanted, status := *deployment.Spec.Replicas, deployment.Status
	message := fmt.Sprintf("%d of %d ready", status.ReadyReplicas, wanted)
	scale := fmt.Sprintf("kubectl -n %s scale deployment/%s --replicas 2", deployment.Namespace, deployment.Name)
	look := fmt.Sprintf("find out why with kubectl -n %s describe pods", deployment.Namespace)
	// The old replicas of a rollout that has failed are ready, and count.
	rolling := status.ObservedGeneration < deployment.Generation || status.UpdatedReplicas < status.Replicas
	cause := whyRolloutFails(deployment, replicas)
	switch {
	case wanted == 0:
		return fail(message, scale)
	case cause != "" && (rolling || status.ReadyReplicas == 0):
		return fail("the rollout has failed: "+cause, "correct the values, or go back to the last ones; "+look).mayBeTransient()
	case status.ReadyReplicas == 0:
		return fail(message, look).mayBeTransient()
	case rolling:
		result := caution(message+", but the rollout has not ended, so some have the old settings", look)
		result.transient = true
		return result
	case status.ReadyReplicas < wanted:
		return caution(message, look)
	case wanted == 1:
		return caution(message+"; pods created while it restarts get no initd", scale)
	case dryRun:
		return caution(message+", in a dry run", "set the chart value dryRun to false")
	}
	return pass(message)
}

func whyRolloutFails(deployment *appsv1.Deployment, replicas []corev1.Pod) string {
	for _, replica := range replicas {
		status := podspec.StatusOf(replica.Status.ContainerStatuses, installation.Controlplane)
		crash := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		switch {
		case status.Ready || replica.DeletionTimestamp != nil:
		case podspec.CannotPull(status):
			return fmt.Sprintf("%s cannot pull %s", replica.Name, status.Image)
		case crash != nil:
			lastWords := crash.Message[max(0, len(crash.Message)-300):]
			return fmt.Sprintf("%s exits %d: %s", replica.Name, crash.ExitCode, cmp.Or(lastWords, crash.Reason))
		}
	}
	conditions := deployment.Status.Conditions
	if i := slices.IndexFunc(conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse ||
			c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue
	}); i >= 0 {
		return conditions[i].Message
	}
	return ""
}
