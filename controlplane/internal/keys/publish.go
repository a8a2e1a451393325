package keys

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/install"
	"github.com/lastcall/lastcall/proto/token"
)

// canFinish keeps long-running pods away from the webhook. install.yaml cannot carry it, because
// clusters before 1.28 would refuse the file, so it is added here, where they only ignore it.
var canFinish = admissionv1.MatchCondition{Name: "can-finish", Expression: "object.spec.restartPolicy != 'Always'"}

// publishKeys lets people wrap images without being able to read the Secret.
func (k *Keeper) publishKeys(ctx context.Context, ring Ring) error {
	configMaps := k.Core.ConfigMaps(k.Namespace)
	want := token.FormatKeys(ring.Public())
	if current, err := configMaps.Get(ctx, install.PublicKeysConfigMap, metav1.GetOptions{}); err == nil {
		if current.Data[install.PublicKeysField] == want {
			return nil
		}
		published, _ := token.ParseKeys(current.Data[install.PublicKeysField])
		for _, key := range published {
			if !slices.Contains(ring.Public(), key) {
				k.Log.Warn().Str("key", key.ID()).Msg("a signing key is gone: pods and images that hold no other will refuse to stop")
			}
		}
	}
	_, err := configMaps.Apply(ctx,
		applycore.ConfigMap(install.PublicKeysConfigMap, k.Namespace).WithData(map[string]string{install.PublicKeysField: want}),
		metav1.ApplyOptions{FieldManager: install.Component, Force: true})
	if err != nil {
		return fmt.Errorf("publishing the public keys: %w", err)
	}
	return nil
}

func (k *Keeper) host() string { return install.Controlplane + "." + k.Namespace + ".svc" }

// loadCertificate serves a certificate only once the API server has been told to trust it.
func (k *Keeper) loadCertificate(ctx context.Context, data map[string][]byte) error {
	var serving *tls.Certificate
	switch {
	case k.CertificateDir != "":
		loaded, err := tls.LoadX509KeyPair(filepath.Join(k.CertificateDir, "tls.crt"), filepath.Join(k.CertificateDir, "tls.key"))
		if err != nil {
			return fmt.Errorf("loading the certificate in %s: %w", k.CertificateDir, err)
		}
		serving = &loaded
	case k.issues():
		var bundle []byte
		serving, bundle = chooseCertificate(data, k.host(), 3*k.period(), time.Now())
		if err := k.publishBundle(ctx, bundle); err != nil {
			return fmt.Errorf("updating MutatingWebhookConfiguration %s: %w", install.WebhookConfiguration, err)
		}
	}
	if serving != nil {
		k.certificate.Store(serving)
		k.Metrics.CertificateExpiry.WithLabelValues().Set(float64(serving.Leaf.NotAfter.Unix()))
	}
	return nil
}

// publishBundle sends a patch of only our fields, so that fields newer than our types survive.
func (k *Keeper) publishBundle(ctx context.Context, bundle []byte) error {
	configurations := k.Admission.MutatingWebhookConfigurations()
	current, err := configurations.Get(ctx, install.WebhookConfiguration, metav1.GetOptions{})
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
		forJobs := webhook.Name == install.JobWebhook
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
		metav1.PatchOptions{FieldManager: install.Component, FieldValidation: metav1.FieldValidationIgnore})
	return err
}
