// Package keysecret keeps the one Secret that the replicas share: the signing keys, and the webhook's certificate.
package keysecret

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/rs/zerolog"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
)

const (
	syncTimeout = 20 * time.Second
	retryDelay  = 2 * time.Second
)

// Syncer is one replica's view of the Secret. Replicas agree because each writes it only with the
// resource version that it read.
type Syncer struct {
	Core      coreclient.CoreV1Interface
	Namespace string
	Keys      *Keys
	// Certificate is nil if the webhook is off.
	Certificate *Certificate
	Log         zerolog.Logger

	// remembered is the last sound content of the Secret, with which to restore it.
	remembered map[string][]byte
}

// Run keeps everything current until ctx ends.
func (s *Syncer) Run(ctx context.Context) {
	changed := s.watch(ctx)
	for {
		next := time.Minute
		if s.Certificate != nil {
			next = s.Certificate.period()
		}
		if err := s.sync(ctx); err != nil && ctx.Err() == nil {
			next = min(next, retryDelay)
			if !apierrors.IsConflict(err) { // another replica was first, and the watch will say so
				s.Log.Error().Err(err).Msg("cannot keep the keys current")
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

func (s *Syncer) watch(ctx context.Context) <-chan struct{} {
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
			Handler: cache.ResourceEventHandlerFuncs{
				AddFunc: notify, UpdateFunc: func(_, after any) { notify(after) }, DeleteFunc: notify,
			},
		})
		go informer.RunWithContext(ctx)
	}
	watchOne(s.Core.RESTClient(), "secrets", s.Namespace, installation.KeysSecret, &corev1.Secret{})
	if s.Certificate != nil && s.Certificate.selfIssued() {
		watchOne(s.Certificate.Admission.RESTClient(), "mutatingwebhookconfigurations", "",
			installation.WebhookConfiguration, &admissionv1.MutatingWebhookConfiguration{})
	}
	return changed
}

func (s *Syncer) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	data, err := s.fillSecret(ctx)
	if err != nil {
		err = fmt.Errorf("keeping Secret %s/%s: %w", s.Namespace, installation.KeysSecret, err)
	}
	// A write that only renews the certificate may fail, and what the Secret holds is still good.
	if len(data[signing.Field]) == 0 {
		return err
	}
	if _, damage := signing.DecodeRing(data[signing.Field]); damage == nil {
		s.remembered = data
	}
	err = errors.Join(err, s.Keys.load(ctx, data))
	if s.Certificate != nil {
		err = errors.Join(err, s.Certificate.load(ctx, data))
	}
	return err
}

// fillSecret adds what the Secret lacks, and returns its content: with an error, what it held before.
func (s *Syncer) fillSecret(ctx context.Context) (map[string][]byte, error) {
	secret, err := s.getOrCreate(ctx)
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	if len(secret.Data[signing.Field]) == 0 && s.remembered != nil {
		s.Log.Warn().Msg("the signing keys were deleted; restoring them from memory")
		maps.Copy(data, s.remembered)
	} else {
		maps.Copy(data, secret.Data)
	}
	if err := fillKeys(data); err != nil {
		return nil, err
	}
	if s.Certificate != nil {
		if err := s.Certificate.fill(data); err != nil { // the keys must load all the same
			s.Log.Error().Err(err).Msg("cannot issue a certificate")
		}
	}
	if maps.EqualFunc(data, secret.Data, bytes.Equal) {
		return data, nil
	}
	stored := secret.Data
	secret.Data = data
	if _, err := s.Core.Secrets(s.Namespace).Update(ctx, secret, metav1.UpdateOptions{FieldManager: installation.Component}); err != nil {
		return stored, err
	}
	return data, nil
}

// getOrCreate creates by server-side apply because, unlike a POST, RBAC can limit that to one name.
// No manifest lists the Secret, so no upgrade or uninstall touches it.
func (s *Syncer) getOrCreate(ctx context.Context) (*corev1.Secret, error) {
	secrets := s.Core.Secrets(s.Namespace)
	secret, err := secrets.Get(ctx, installation.KeysSecret, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return secret, err
	}
	return secrets.Apply(ctx, applycore.Secret(installation.KeysSecret, s.Namespace),
		metav1.ApplyOptions{FieldManager: installation.Component})
}
