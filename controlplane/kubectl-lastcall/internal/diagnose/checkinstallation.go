package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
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

func (c *checker) patchesPods() bool {
	return (c.Config.Injector.AnnotationRoute || c.Config.Injector.Route.On()) && !c.Config.DryRun
}

func (c *checker) addsContainers() bool { return c.Config.Injector.Route.On() && !c.Config.DryRun }

func (c *checker) checkRBAC(ctx context.Context) CheckResult {
	var needs []authorizationv1.ResourceAttributes
	need := func(resource authorizationv1.ResourceAttributes, verbs ...string) {
		for _, verb := range verbs {
			resource.Verb = verb
			needs = append(needs, resource)
		}
	}
	namespaces := c.Config.WatchNamespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	var gone []string
	for _, namespace := range namespaces {
		if c.isGone(ctx, namespace) {
			gone = append(gone, namespace)
			continue
		}
		need(authorizationv1.ResourceAttributes{Resource: "namespaces", Name: namespace}, "list", "watch")
		need(authorizationv1.ResourceAttributes{Resource: "pods", Namespace: namespace}, "list", "watch")
		need(authorizationv1.ResourceAttributes{Resource: "events", Namespace: namespace}, "create")
		if c.Config.Injector.Route.On() || c.Config.Webhook {
			need(authorizationv1.ResourceAttributes{Group: "batch", Resource: "jobs", Namespace: namespace}, "get")
		}
		if c.patchesPods() {
			need(authorizationv1.ResourceAttributes{Resource: "pods", Namespace: namespace}, "patch")
		}
		if c.addsContainers() {
			need(authorizationv1.ResourceAttributes{Resource: "pods", Subresource: "ephemeralcontainers", Namespace: namespace}, "patch")
		}
	}
	need(authorizationv1.ResourceAttributes{Resource: "secrets", Namespace: c.Home, Name: installation.KeysSecret},
		"get", "list", "watch", "create", "patch", "update")
	need(authorizationv1.ResourceAttributes{Resource: "configmaps", Namespace: c.Home, Name: installation.PublicKeysConfigMap},
		"get", "create", "patch")
	if c.Config.ReplicaSet != "" {
		need(authorizationv1.ResourceAttributes{Group: "apps", Resource: "replicasets", Namespace: c.Home}, "get")
	}
	if c.Config.Webhook && c.Config.CertificateDir == "" {
		need(authorizationv1.ResourceAttributes{
			Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations", Name: installation.WebhookConfiguration,
		}, "get", "list", "watch", "patch")
	}

	var missing []string
	for _, resource := range needs {
		review, err := c.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               fmt.Sprintf("system:serviceaccount:%s:%s", c.Home, c.Deployment.Spec.Template.Spec.ServiceAccountName),
				Groups:             []string{"system:serviceaccounts", "system:serviceaccounts:" + c.Home, "system:authenticated"},
				ResourceAttributes: &resource,
			},
		}, metav1.CreateOptions{})
		if err != nil {
			return failure(err, "try again")
		}
		if !review.Status.Allowed {
			missing = append(missing,
				resource.Verb+" "+path.Join(resource.Namespace, resource.Resource, resource.Subresource, resource.Name))
		}
	}
	if len(missing) > 0 {
		return fail("the controlplane may not "+strings.Join(missing, ", "), reapply)
	}
	if len(gone) > 0 {
		return caution("the listed namespace "+strings.Join(gone, ", ")+" is gone",
			"take it out of the chart value namespaces, or create it and run helm upgrade")
	}
	return pass(fmt.Sprintf("the controlplane has the %d permissions that it needs", len(needs)))
}

func (c *checker) isGone(ctx context.Context, name string) bool {
	if name == metav1.NamespaceAll {
		return false
	}
	namespace, err := c.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err) || err == nil && namespace.DeletionTimestamp != nil
}

func (c *checker) checkKeys(ctx context.Context) CheckResult {
	const start = "get a replica running: it writes them"
	public, err := c.PublicKeys(ctx)
	if err != nil {
		return failure(err, start).mayBeTransient()
	}
	secret, err := c.CoreV1().Secrets(c.Home).Get(ctx, installation.KeysSecret, metav1.GetOptions{})
	if err != nil {
		return failure(err, "restore the Secret from a backup before a replica starts, or it makes a new key")
	}
	ring, err := signing.DecodeRing(secret.Data[signing.Field])
	if err != nil {
		return fail(fmt.Sprintf("%s is damaged: %v", signing.Field, err),
			fmt.Sprintf("restore Secret %s from a backup, or delete it while a replica is ready, which writes it back",
				installation.KeysSecret))
	}
	if !slices.Equal(ring.Public(), public) {
		return fail("the published keys are not those in the Secret", start).mayBeTransient()
	}
	return pass(fmt.Sprintf("%s, the newest %s", Count(len(ring), "signing key"), public[0].ID()))
}

func (c *checker) checkProfiles(context.Context) CheckResult {
	if c.ProfilesErr != nil {
		return failure(c.ProfilesErr, "correct the chart value profiles")
	}
	return pass(Count(len(c.Profiles), "profile"))
}

// Count is a number and its noun, such as "2 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
