// Package webhookcert keeps the webhook's certificate, and has the API server trust it.
package webhookcert

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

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

// SelfIssued reports whether we issue it, and so keep the webhook's configuration too.
func (c *Certificate) SelfIssued() bool { return c.Dir == "" }

// Period is how often to call Fill and Load. A new certificate waits three periods before it is served.
func (c *Certificate) Period() time.Duration {
	if c.SelfIssued() {
		return min(time.Minute, c.Lifetime/30)
	}
	return time.Minute
}

// Fill renews our own certificate in the Secret's data, when that is due.
func (c *Certificate) Fill(data map[string][]byte) error {
	if !c.SelfIssued() {
		return nil
	}
	return renewCertificates(data, c.host(), c.Lifetime, time.Now())
}

// Load serves a certificate only once the API server has been told to trust it.
func (c *Certificate) Load(ctx context.Context, data map[string][]byte) error {
	if !c.SelfIssued() {
		loaded, err := tls.LoadX509KeyPair(filepath.Join(c.Dir, "tls.crt"), filepath.Join(c.Dir, "tls.key"))
		if err != nil {
			return fmt.Errorf("loading the certificate in %s: %w", c.Dir, err)
		}
		c.serve(&loaded)
		return nil
	}
	chosen, bundle := chooseCertificate(data, c.host(), 3*c.Period(), time.Now())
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
