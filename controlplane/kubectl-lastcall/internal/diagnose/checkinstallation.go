package diagnose

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
)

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
