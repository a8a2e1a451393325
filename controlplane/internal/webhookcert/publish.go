package webhookcert

import (
	"bytes"
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applyadmission "k8s.io/client-go/applyconfigurations/admissionregistration/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
)

// canFinish keeps long-running pods away from the webhook. install.yaml cannot carry it, because
// clusters before 1.28 would refuse the file, so it is added here, where they only ignore it.
var canFinish = applyadmission.MatchCondition().WithName("can-finish").WithExpression("object.spec.restartPolicy != 'Always'")

// publishBundle sends a patch of only our fields, so that fields newer than our types survive.
func (c *Certificate) publishBundle(ctx context.Context, bundle []byte) error {
	configurations := c.Admission.MutatingWebhookConfigurations()
	current, err := configurations.Get(ctx, installation.WebhookConfiguration, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil // the watch will say when it comes
	} else if err != nil {
		return err
	}

	patch := applyadmission.MutatingWebhookConfiguration(current.Name)
	for _, webhook := range current.Webhooks {
		change := applyadmission.MutatingWebhook().WithName(webhook.Name).
			WithClientConfig(applyadmission.WebhookClientConfig().WithCABundle(bundle...))
		if webhook.Name != installation.JobWebhook && len(webhook.MatchConditions) == 0 {
			change.WithMatchConditions(canFinish)
		}
		if len(change.MatchConditions) > 0 || !bytes.Equal(webhook.ClientConfig.CABundle, bundle) {
			patch.WithWebhooks(change)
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
