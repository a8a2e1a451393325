package keysecret

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/rs/zerolog"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
	"github.com/lastcall/lastcall/internal/token"
)

// Keys is one replica's copy of the ring.
type Keys struct {
	Core      coreclient.ConfigMapsGetter
	Namespace string
	Metrics   *metrics.Metrics
	Log       zerolog.Logger

	ring atomic.Pointer[signing.Ring]
}

// Ring returns nil until the keys have been read from the Secret.
func (k *Keys) Ring() signing.Ring {
	if ring := k.ring.Load(); ring != nil {
		return *ring
	}
	return nil
}

// fillKeys gives the Secret's data its first key, if it has none.
func fillKeys(data map[string][]byte) error {
	if len(data[signing.Field]) > 0 {
		return nil
	}
	ring, err := signing.Ring{}.Rotate()
	if err != nil {
		return err
	}
	data[signing.Field] = ring.Encode()
	return nil
}

// load takes the ring from the Secret's data. If that is damaged, the replica keeps the ring that it has.
func (k *Keys) load(ctx context.Context, data map[string][]byte) error {
	ring, err := signing.DecodeRing(data[signing.Field])
	if err != nil {
		k.Metrics.KeysDamaged.Set(1)
		return fmt.Errorf("%s in Secret %s/%s is damaged: %w. Restore it from a backup, or delete the Secret: "+
			"a replica that still holds the keys will write them back, and otherwise a new key is made",
			signing.Field, k.Namespace, installation.KeysSecret, err)
	}
	k.Metrics.KeysDamaged.Set(0)
	// Publishing is tried first, so that a ready replica has published. If it fails, the keys still sign.
	err = k.publish(ctx, ring)
	k.ring.Store(&ring)
	return err
}

// publish lets people wrap images without being able to read the Secret.
func (k *Keys) publish(ctx context.Context, ring signing.Ring) error {
	configMaps := k.Core.ConfigMaps(k.Namespace)
	want := token.FormatKeys(ring.Public())
	if current, err := configMaps.Get(ctx, installation.PublicKeysConfigMap, metav1.GetOptions{}); err == nil {
		if current.Data[installation.PublicKeysField] == want {
			return nil
		}
		published, _ := token.ParseKeys(current.Data[installation.PublicKeysField])
		for _, key := range published {
			if !slices.Contains(ring.Public(), key) {
				k.Log.Warn().Str("key", key.ID()).Msg("a signing key is gone: pods and images that hold no other will refuse to stop")
			}
		}
	}
	_, err := configMaps.Apply(ctx,
		applycore.ConfigMap(installation.PublicKeysConfigMap, k.Namespace).WithData(map[string]string{installation.PublicKeysField: want}),
		metav1.ApplyOptions{FieldManager: installation.Component, Force: true})
	if err != nil {
		return fmt.Errorf("publishing the public keys: %w", err)
	}
	return nil
}
