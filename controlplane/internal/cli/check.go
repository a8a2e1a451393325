package cli

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
)

const reapply = "apply the manifests again, or run helm upgrade"

type checkReport struct {
	Items []checkResult `json:"items"`
}

type checkResult struct {
	Name string `json:"name"`
	// Result is ok, warn, FAIL, or skip if the caller may not look.
	Result  string `json:"result"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

func pass(message string) checkResult { return checkResult{Result: "ok", Message: message} }
func caution(message, fix string) checkResult {
	return checkResult{Result: "warn", Message: message, Fix: fix}
}
func fail(message, fix string) checkResult {
	return checkResult{Result: "FAIL", Message: message, Fix: fix}
}

func failure(err error, fix string) checkResult {
	if apierrors.IsForbidden(err) {
		return checkResult{Result: "skip", Message: err.Error()}
	}
	return fail(err.Error(), fix)
}

func (a *app) checkCommand() *cobra.Command {
	var output format
	command := &cobra.Command{
		Use:     "check",
		Short:   "Verify the installation, and give the fix for each failure",
		Example: "  kubectl lastcall check\n  kubectl lastcall check --lastcall-namespace platform -o json",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return a.check(command.Context(), output) },
	}
	output.addFlag(command, "json", "yaml")
	return command
}

func (a *app) check(ctx context.Context, output format) error {
	c, err := a.connect(ctx)
	switch {
	case err != nil:
		return err
	case c.notInstalled():
		return finding(fmt.Sprintf("Lastcall is not installed in namespace %s: apply install.yaml, or use --lastcall-namespace", c.home))
	case c.deploymentErr != nil:
		return c.deploymentErr
	}

	var result checkReport
	failed := 0
	run := func(name string, check func(context.Context) checkResult) {
		item := check(ctx)
		item.Name = name
		result.Items = append(result.Items, item)
		if item.Result == "FAIL" {
			failed++
		}
		if !output.structured() {
			fmt.Fprintf(a.Out, "%-5s %-17s %s\n", item.Result, item.Name, printable(item.Message))
			if item.Fix != "" {
				fmt.Fprintf(a.Out, "%23s fix: %s\n", "", item.Fix)
			}
		}
	}
	run("replicas", c.checkReplicas)
	run("rbac", c.checkRBAC)
	run("keys", c.checkKeys)
	run("profiles", c.checkProfiles)
	if c.settings.Webhook() {
		run("certificate", c.checkCertificate)
		run("webhook order", c.checkWebhookOrder)
		run("injection", c.checkInjection)
		run("native sidecars", c.checkNativeSidecars)
	}
	if c.patchesPods() {
		run("admission policy", c.checkAdmissionPolicy)
	}

	if output.structured() {
		err = printStructured(a.Out, output, result)
	}
	if err == nil && failed > 0 {
		return finding(count(failed, "check") + " failed")
	}
	return err
}

func (c *cluster) patchesPods() bool {
	return c.settings.Injector.AnnotationRoute && !c.settings.DryRun
}

func (c *cluster) checkReplicas(context.Context) checkResult {
	wanted, ready := *c.deployment.Spec.Replicas, c.deployment.Status.ReadyReplicas
	message := fmt.Sprintf("%d of %d ready", ready, wanted)
	scale := fmt.Sprintf("kubectl -n %s scale deployment/%s --replicas 2", c.home, installation.Controlplane)
	look := fmt.Sprintf("find out why with kubectl -n %s describe pods, and kubectl -n %[1]s logs deployment/%s", c.home, installation.Controlplane)
	switch {
	case wanted == 0:
		return fail(message, scale)
	case ready == 0:
		return fail(message, look)
	case ready < wanted:
		return caution(message, look)
	case wanted == 1:
		return caution(message+"; pods created while it restarts get no initd", scale)
	case c.settings.DryRun:
		return caution(message+", in a dry run", "set the chart value dryRun to false")
	}
	return pass(message)
}

func (c *cluster) checkRBAC(ctx context.Context) checkResult {
	var needs []authorizationv1.ResourceAttributes
	need := func(resource authorizationv1.ResourceAttributes, verbs ...string) {
		for _, resource.Verb = range verbs {
			needs = append(needs, resource)
		}
	}
	namespaces := c.settings.WatchNamespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		need(authorizationv1.ResourceAttributes{Resource: "namespaces", Name: namespace}, "list", "watch")
		need(authorizationv1.ResourceAttributes{Resource: "pods", Namespace: namespace}, "list", "watch")
		need(authorizationv1.ResourceAttributes{Resource: "events", Namespace: namespace}, "create")
		if c.patchesPods() {
			need(authorizationv1.ResourceAttributes{Resource: "pods", Namespace: namespace}, "patch")
		}
	}
	need(authorizationv1.ResourceAttributes{Resource: "secrets", Namespace: c.home, Name: installation.KeysSecret}, "get", "list", "watch", "create", "patch", "update")
	need(authorizationv1.ResourceAttributes{Resource: "configmaps", Namespace: c.home, Name: installation.PublicKeysConfigMap}, "get", "create", "patch")
	if c.settings.Webhook() && c.settings.CertificateDir == "" {
		need(authorizationv1.ResourceAttributes{
			Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations", Name: installation.WebhookConfiguration,
		}, "get", "list", "watch", "patch")
	}

	var missing []string
	for _, resource := range needs {
		review, err := c.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               fmt.Sprintf("system:serviceaccount:%s:%s", c.home, c.deployment.Spec.Template.Spec.ServiceAccountName),
				Groups:             []string{"system:serviceaccounts", "system:serviceaccounts:" + c.home, "system:authenticated"},
				ResourceAttributes: &resource,
			},
		}, metav1.CreateOptions{})
		if err != nil {
			return failure(err, "try again")
		}
		if !review.Status.Allowed {
			missing = append(missing, resource.Verb+" "+path.Join(resource.Namespace, resource.Resource, resource.Name))
		}
	}
	if len(missing) > 0 {
		return fail("the controlplane may not "+strings.Join(missing, ", "), reapply)
	}
	return pass(fmt.Sprintf("the controlplane has the %d permissions that it needs", len(needs)))
}

func (c *cluster) checkKeys(ctx context.Context) checkResult {
	const start = "get a replica running: it writes them"
	public, err := c.publicKeys(ctx)
	if err != nil {
		return failure(err, start)
	}
	secret, err := c.CoreV1().Secrets(c.home).Get(ctx, installation.KeysSecret, metav1.GetOptions{})
	if err != nil {
		return failure(err, "restore the Secret from a backup before a replica starts, or it makes a new key")
	}
	ring, err := signing.DecodeRing(secret.Data[signing.Field])
	if err != nil {
		return fail(fmt.Sprintf("%s is damaged: %v", signing.Field, err),
			fmt.Sprintf("restore Secret %s from a backup, or delete it while a replica is ready, which writes it back", installation.KeysSecret))
	}
	if !slices.Equal(ring.Public(), public) {
		return fail("the published keys are not those in the Secret", start)
	}
	return pass(fmt.Sprintf("%s, the newest %s", count(len(ring), "signing key"), public[0].ID()))
}

func (c *cluster) checkProfiles(context.Context) checkResult {
	if c.profilesErr != nil {
		return failure(c.profilesErr, "correct the chart value profiles")
	}
	return pass(count(len(c.profiles), "profile"))
}
