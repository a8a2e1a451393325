package webhookcert

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
)

// canFinish keeps long-running pods away from the webhook. install.yaml cannot carry it, because
// clusters before 1.28 would refuse the file, so it is added here, where they only ignore it.
var canFinish = admissionv1.MatchCondition{Name: "can-finish", Expression: "object.spec.restartPolicy != 'Always'"}

// publishBundle sends a patch of only our fields, so that fields newer than our types survive.
func (c *Certificate) publishBundle(ctx context.Context, bundle []byte) error {
	configurations := c.Admission.MutatingWebhookConfigurations()
	current, err := configurations.Get(ctx, installation.WebhookConfiguration, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil // the watch will say when it comes
	} else if err != nil {
		return err
	}

	type conditionPatch struct {
		Name       string `json:"name"`
		Expression string `json:"expression,omitempty"`
		Directive  string `json:"$patch,omitempty"`
	}
	type webhookPatch struct {
		Name            string                          `json:"name"`
		ClientConfig    admissionv1.WebhookClientConfig `json:"clientConfig"`
		MatchConditions []conditionPatch                `json:"matchConditions,omitempty"`
	}
	var patch struct {
		Webhooks []webhookPatch `json:"webhooks"`
	}
	for _, webhook := range current.Webhooks {
		change := webhookPatch{Name: webhook.Name, ClientConfig: admissionv1.WebhookClientConfig{CABundle: bundle}}
		forJobs := webhook.Name == installation.JobWebhook
		if !forJobs && len(webhook.MatchConditions) == 0 {
			change.MatchConditions = []conditionPatch{{Name: canFinish.Name, Expression: canFinish.Expression}}
		}
		// During an upgrade, a replica of the first release adds it to every webhook.
		if forJobs && slices.Contains(webhook.MatchConditions, canFinish) {
			change.MatchConditions = []conditionPatch{{Name: canFinish.Name, Directive: "delete"}}
		}
		if len(change.MatchConditions) > 0 || !bytes.Equal(webhook.ClientConfig.CABundle, bundle) {
			patch.Webhooks = append(patch.Webhooks, change)
		}
	}
	if len(patch.Webhooks) == 0 {
		return nil
	}
	body, _ := json.Marshal(patch) // cannot fail for this type
	_, err = configurations.Patch(ctx, current.Name, types.StrategicMergePatchType, body,
		metav1.PatchOptions{FieldManager: installation.Component, FieldValidation: metav1.FieldValidationIgnore})
	return err
}
