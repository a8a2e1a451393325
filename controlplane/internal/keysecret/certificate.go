package keysecret

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applyadmission "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
)

// Certificate is the one that a replica serves.
type Certificate struct {
	Admission admissionclient.AdmissionregistrationV1Interface
	Namespace string
	// Dir holds tls.crt and tls.key from someone else, such as cert-manager. If it is empty we issue our own.
	Dir      string
	Lifetime time.Duration
	Metrics  *metrics.Metrics

	serving atomic.Pointer[tls.Certificate]
}

// Get suits tls.Config.GetCertificate.
func (c *Certificate) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if certificate := c.serving.Load(); certificate != nil {
		return certificate, nil
	}
	return nil, errors.New("no certificate yet")
}

// Loaded reports whether there is one to serve.
func (c *Certificate) Loaded() bool { return c.serving.Load() != nil }

// selfIssued reports whether we issue it, and so keep the webhook's configuration too.
func (c *Certificate) selfIssued() bool { return c.Dir == "" }

// period is how often to call fill and load. A new certificate waits three periods before it is served.
func (c *Certificate) period() time.Duration {
	if c.selfIssued() {
		return min(time.Minute, c.Lifetime/30)
	}
	return time.Minute
}

// fill renews our own certificate in the Secret's data, when that is due.
func (c *Certificate) fill(data map[string][]byte) error {
	if !c.selfIssued() {
		return nil
	}
	return renewCertificates(data, c.host(), c.Lifetime, time.Now())
}

// load serves a certificate only once the API server has been told to trust it.
func (c *Certificate) load(ctx context.Context, data map[string][]byte) error {
	if !c.selfIssued() {
		loaded, err := tls.LoadX509KeyPair(filepath.Join(c.Dir, "tls.crt"), filepath.Join(c.Dir, "tls.key"))
		if err != nil {
			return fmt.Errorf("loading the certificate in %s: %w", c.Dir, err)
		}
		c.serve(&loaded)
		return nil
	}
	chosen, bundle := chooseCertificate(data, c.host(), 3*c.period(), time.Now())
	if chosen == nil {
		return errors.New("the Secret holds no sound certificate")
	}
	if err := c.publishBundle(ctx, bundle); err != nil {
		return fmt.Errorf("updating MutatingWebhookConfiguration %s: %w", installation.WebhookConfiguration, err)
	}
	c.serve(chosen)
	return nil
}

func (c *Certificate) serve(certificate *tls.Certificate) {
	c.serving.Store(certificate)
	c.Metrics.CertificateExpiry.WithLabelValues().Set(float64(certificate.Leaf.NotAfter.Unix()))
}

func (c *Certificate) host() string { return installation.Controlplane + "." + c.Namespace + ".svc" }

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
