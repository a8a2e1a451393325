// Package keys keeps the signing keys and the webhook's certificate in one Secret, and publishes
// their public halves.
package keys

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/controlplane/internal/install"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
)

const (
	syncTimeout = 20 * time.Second
	retryDelay  = 2 * time.Second
)

// Keeper is one replica's view of the Secret. Replicas agree because each writes it only with the
// resource version that it read.
type Keeper struct {
	Core      coreclient.CoreV1Interface
	Admission admissionclient.AdmissionregistrationV1Interface
	Namespace string
	// With neither CertificateLifetime nor CertificateDir, there is no webhook to keep a certificate for.
	CertificateLifetime time.Duration
	// CertificateDir holds tls.crt and tls.key from someone else, such as cert-manager.
	CertificateDir string
	Metrics        *metrics.Metrics
	Log            zerolog.Logger

	ring        atomic.Pointer[Ring]
	certificate atomic.Pointer[tls.Certificate]
	// remembered is the last sound content of the Secret, with which to restore it.
	remembered map[string][]byte
}

// Ring returns the signing keys, or nil before they are loaded.
func (k *Keeper) Ring() Ring {
	if ring := k.ring.Load(); ring != nil {
		return *ring
	}
	return nil
}

// Certificate suits tls.Config.GetCertificate.
func (k *Keeper) Certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if certificate := k.certificate.Load(); certificate != nil {
		return certificate, nil
	}
	return nil, errors.New("no certificate yet")
}

// Ready reports whether all that the replica needs is loaded.
func (k *Keeper) Ready() bool {
	return k.Ring() != nil && (k.certificate.Load() != nil || !k.issues() && k.CertificateDir == "")
}

func (k *Keeper) issues() bool { return k.CertificateLifetime > 0 && k.CertificateDir == "" }

// period is the time between checks, and a third of the time that a new certificate waits.
func (k *Keeper) period() time.Duration {
	if k.issues() {
		return min(time.Minute, k.CertificateLifetime/30)
	}
	return time.Minute
}

// Run keeps everything current until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	changed := k.watch(ctx)
	for {
		next := k.period()
		if err := k.sync(ctx); err != nil && ctx.Err() == nil {
			next = min(next, retryDelay)
			if !apierrors.IsConflict(err) { // another replica was first, and the watch will say so
				k.Log.Error().Err(err).Msg("cannot keep the keys current")
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(next):
		}
	}
}

func (k *Keeper) watch(ctx context.Context) <-chan struct{} {
	changed := make(chan struct{}, 1)
	notify := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	watchOne := func(client cache.Getter, resource, namespace, name string, kind runtime.Object) {
		_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewListWatchFromClient(client, resource, namespace, fields.OneTermEqualSelector("metadata.name", name)),
			ObjectType:    kind,
			Handler:       cache.ResourceEventHandlerFuncs{AddFunc: notify, UpdateFunc: func(_, after any) { notify(after) }, DeleteFunc: notify},
		})
		go informer.RunWithContext(ctx)
	}
	watchOne(k.Core.RESTClient(), "secrets", k.Namespace, install.KeysSecret, &corev1.Secret{})
	if k.issues() {
		watchOne(k.Admission.RESTClient(), "mutatingwebhookconfigurations", "", install.WebhookConfiguration, &admissionv1.MutatingWebhookConfiguration{})
	}
	return changed
}

func (k *Keeper) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	data, err := k.fillSecret(ctx)
	if err != nil {
		return fmt.Errorf("keeping Secret %s/%s: %w", k.Namespace, install.KeysSecret, err)
	}
	return errors.Join(k.loadRing(ctx, data), k.loadCertificate(ctx, data))
}

// fillSecret adds what the Secret lacks, and returns its content.
func (k *Keeper) fillSecret(ctx context.Context) (map[string][]byte, error) {
	secret, err := k.getOrCreate(ctx)
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	if len(secret.Data[SigningField]) == 0 && k.remembered != nil {
		k.Log.Warn().Msg("the signing keys were deleted; restoring them from memory")
		maps.Copy(data, k.remembered)
	} else {
		maps.Copy(data, secret.Data)
	}
	if len(data[SigningField]) == 0 {
		ring, err := Ring{}.Rotate()
		if err != nil {
			return nil, err
		}
		data[SigningField] = ring.Encode()
	}
	if k.issues() {
		if err := renewCertificates(data, k.host(), k.CertificateLifetime, time.Now()); err != nil {
			return nil, err
		}
	}
	if !maps.EqualFunc(data, secret.Data, bytes.Equal) {
		secret.Data = data
		_, err = k.Core.Secrets(k.Namespace).Update(ctx, secret, metav1.UpdateOptions{FieldManager: install.Component})
	}
	return data, err
}

// getOrCreate creates by server-side apply because, unlike a POST, RBAC can limit that to one name.
// No manifest lists the Secret, so no upgrade or uninstall touches it.
func (k *Keeper) getOrCreate(ctx context.Context) (*corev1.Secret, error) {
	secrets := k.Core.Secrets(k.Namespace)
	secret, err := secrets.Get(ctx, install.KeysSecret, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return secret, err
	}
	return secrets.Apply(ctx, applycore.Secret(install.KeysSecret, k.Namespace), metav1.ApplyOptions{FieldManager: install.Component})
}

func (k *Keeper) loadRing(ctx context.Context, data map[string][]byte) error {
	ring, err := DecodeRing(data[SigningField])
	if err != nil {
		k.Metrics.KeysDamaged.Set(1)
		return fmt.Errorf("%s in Secret %s/%s is damaged: %w. Restore it from a backup, or delete the Secret: "+
			"a replica that still holds the keys will write them back, and otherwise a new key is made", SigningField, k.Namespace, install.KeysSecret, err)
	}
	k.Metrics.KeysDamaged.Set(0)
	defer k.ring.Store(&ring) // even if publishing fails, but not before it was tried: Ready implies published
	k.remembered = data
	return k.publishKeys(ctx, ring)
}
