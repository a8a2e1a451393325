package diagnose

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
)

func (c *checker) ourWebhook(ctx context.Context) (admissionv1.MutatingWebhook, error) {
	configurations := c.AdmissionregistrationV1().MutatingWebhookConfigurations()
	configuration, err := configurations.Get(ctx, installation.WebhookConfiguration, metav1.GetOptions{})
	if err != nil {
		return admissionv1.MutatingWebhook{}, err
	}
	if len(configuration.Webhooks) == 0 {
		return admissionv1.MutatingWebhook{}, fmt.Errorf("%s holds no webhook", configuration.Name)
	}
	return configuration.Webhooks[0], nil
}

func (c *checker) checkCertificate(ctx context.Context) CheckResult {
	webhook, err := c.ourWebhook(ctx)
	if err != nil {
		return failure(err, reapply)
	}
	fix := "get a replica running: it issues one, and its log says if it cannot"
	if c.Config.CertificateDir != "" {
		fix = fmt.Sprintf("ask cert-manager why, with kubectl -n %s describe certificate", c.Home)
	}
	bundle, err := certutil.ParseCertsPEM(webhook.ClientConfig.CABundle)
	if err != nil {
		return fail("the webhook's caBundle holds no certificate", fix).mayBeTransient()
	}
	expiry := slices.MaxFunc(bundle, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
	if time.Now().After(expiry) {
		return fail("expired at "+expiry.Format(time.RFC3339), fix)
	}
	return pass("valid until " + expiry.Format(time.RFC3339))
}

func (c *checker) checkWebhookOrder(ctx context.Context) CheckResult {
	ours, err := c.ourWebhook(ctx)
	if err != nil {
		return failure(err, reapply)
	}
	all, err := c.AdmissionregistrationV1().MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return failure(err, "try again")
	}
	return judgeOrder(ours, all.Items)
}

// judgeOrder knows that webhooks run in the order of their configurations' names, and a second time in the same order.
func judgeOrder(ours admissionv1.MutatingWebhook, all []admissionv1.MutatingWebhookConfiguration) CheckResult {
	var later, last []string
	for _, configuration := range all {
		if configuration.Name <= installation.WebhookConfiguration || !slices.ContainsFunc(configuration.Webhooks, mutatesPods) {
			continue
		}
		later = append(later, configuration.Name)
		if slices.ContainsFunc(configuration.Webhooks, func(w admissionv1.MutatingWebhook) bool { return mutatesPods(w) && runsAgain(w) }) {
			last = append(last, configuration.Name)
		}
	}
	switch {
	case len(later) == 0:
		return pass("ours is the last webhook to see a pod")
	case !runsAgain(ours):
		return fail("ours never sees the sidecars that "+strings.Join(later, ", ")+" adds", "set reinvocationPolicy: IfNeeded; "+reapply)
	case len(last) > 0:
		return caution(strings.Join(last, ", ")+" runs again after our last pass, and may reorder the containers or undo our changes",
			"set its reinvocationPolicy to Never, or give it a name that sorts before "+installation.WebhookConfiguration)
	}
	return pass("ours runs again after " + strings.Join(later, ", "))
}

func runsAgain(webhook admissionv1.MutatingWebhook) bool {
	return webhook.ReinvocationPolicy != nil && *webhook.ReinvocationPolicy == admissionv1.IfNeededReinvocationPolicy
}

func mutatesPods(webhook admissionv1.MutatingWebhook) bool {
	return slices.ContainsFunc(webhook.Rules, func(rule admissionv1.RuleWithOperations) bool {
		return slices.ContainsFunc(rule.Resources, func(resource string) bool {
			return resource == "pods" || strings.HasPrefix(resource, "*")
		})
	})
}

func (c *checker) checkAdmissionPolicy(ctx context.Context) CheckResult {
	admission := c.AdmissionregistrationV1()
	if _, err := admission.ValidatingAdmissionPolicies().List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsNotFound(err) {
		return pass("this cluster has no ValidatingAdmissionPolicy")
	}
	policy, err := admission.ValidatingAdmissionPolicies().Get(ctx, installation.AdmissionPolicy, metav1.GetOptions{})
	if err == nil {
		_, err = admission.ValidatingAdmissionPolicyBindings().Get(ctx, installation.AdmissionPolicy, metav1.GetOptions{})
	}
	const fix = "apply admission-policy.yaml, or run helm upgrade"
	if apierrors.IsNotFound(err) {
		return caution("nothing limits what the controlplane may patch in a pod", fix)
	} else if err != nil {
		return failure(err, fix)
	}
	coversContainers := func(rule admissionv1.NamedRuleWithOperations) bool {
		return slices.Contains(rule.Resources, "pods/ephemeralcontainers")
	}
	if c.addsContainers() && !slices.ContainsFunc(policy.Spec.MatchConstraints.ResourceRules, coversContainers) {
		return fail("the policy does not limit the ephemeral containers that the controlplane may add", fix)
	}
	for _, variable := range policy.Spec.Variables {
		if named := strings.Trim(variable.Expression, "'"); variable.Name == "image" && named != c.Image {
			return fail(fmt.Sprintf("the policy is for the image %s, so it refuses the exit image of %s", named, c.Image),
				"put the controlplane's image in the policy's variable image; with kustomize, add policy-image.yaml to replacements")
		}
	}
	return pass("the controlplane may set only its annotations, its own containers and the exit image")
}
