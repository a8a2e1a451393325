package keysecret

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
	"github.com/lastcall/lastcall/internal/token"
)

const namespace = "lastcall"

type cluster struct {
	*testing.T
	*fake.Clientset
}

func newCluster(t *testing.T) cluster { return cluster{t, fake.NewClientset()} }

func (c cluster) replica() *Syncer {
	keys := &Keys{Core: c.CoreV1(), Namespace: namespace, Metrics: metrics.New()}
	return &Syncer{Core: c.CoreV1(), Namespace: namespace, Keys: keys}
}

func (c cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c cluster) started() *Syncer {
	c.Helper()
	s := c.replica()
	c.must(s.sync(c.Context()))
	return s
}

func (c cluster) secret() *corev1.Secret {
	secret, err := c.CoreV1().Secrets(namespace).Get(c.Context(), installation.KeysSecret, metav1.GetOptions{})
	c.must(err)
	return secret
}

func (c cluster) store(keys []byte) {
	secret := c.secret()
	secret.Data[signing.Field] = keys
	_, err := c.CoreV1().Secrets(namespace).Update(c.Context(), secret, metav1.UpdateOptions{})
	c.must(err)
}

func (c cluster) deleteSecret() {
	c.must(c.CoreV1().Secrets(namespace).Delete(c.Context(), installation.KeysSecret, metav1.DeleteOptions{}))
}

func (c cluster) refuseUpdates(err error) {
	c.PrependReactor("update", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, err })
}

func (c cluster) agreesWith(s *Syncer) {
	c.Helper()
	if !bytes.Equal(c.secret().Data[signing.Field], s.Keys.Ring().Encode()) {
		c.Error("the replica's keys are not the Secret's")
	}
	published, err := c.CoreV1().ConfigMaps(namespace).Get(c.Context(), installation.PublicKeysConfigMap, metav1.GetOptions{})
	c.must(err)
	if got := published.Data[installation.PublicKeysField]; got == "" || got != token.FormatKeys(s.Keys.Ring().Public()) {
		c.Errorf("the published keys are %q", got)
	}
}

func TestTheFirstReplicaMakesAKeyAndTheNextTakesIt(t *testing.T) {
	c := newCluster(t)
	first := c.started()
	c.refuseUpdates(errors.New("there is nothing to write"))
	c.agreesWith(c.started())
	c.agreesWith(first)
}

func TestAReplicaThatLosesTheRaceSignsWithNothing(t *testing.T) {
	c := newCluster(t)
	c.refuseUpdates(apierrors.NewConflict(corev1.Resource("secrets"), installation.KeysSecret, errors.New("changed")))
	s := c.replica()
	if err := s.sync(t.Context()); !apierrors.IsConflict(err) || s.Keys.Ring() != nil {
		t.Errorf("got %v, with %d keys", err, len(s.Keys.Ring()))
	}
}

func TestARotationIsFollowedAndSurvivesADeletion(t *testing.T) {
	c := newCluster(t)
	s := c.started()
	rotated, err := s.Keys.Ring().Rotate()
	c.must(err)
	c.store(rotated.Encode())
	c.must(s.sync(t.Context()))
	c.deleteSecret()
	c.must(s.sync(t.Context()))
	c.agreesWith(s)
	if !bytes.Equal(s.Keys.Ring().Encode(), rotated.Encode()) {
		t.Error("the keys are not the rotated ones")
	}
}

func TestDamageIsNeitherOverwrittenNorRemembered(t *testing.T) {
	c := newCluster(t)
	s := c.started()
	sound := s.Keys.Ring().Encode()
	c.store([]byte("half a key"))
	if err := s.sync(t.Context()); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("got %v", err)
	}
	if stored := c.secret().Data[signing.Field]; string(stored) != "half a key" {
		t.Error("it was overwritten")
	}
	c.deleteSecret()
	c.must(s.sync(t.Context()))
	if !bytes.Equal(c.secret().Data[signing.Field], sound) {
		t.Error("the sound keys were not restored")
	}
}

func TestTheKeysLoadAlthoughACertificateCannotBeStored(t *testing.T) {
	c := newCluster(t)
	c.started()
	c.refuseUpdates(errors.New("over quota"))
	s := c.replica()
	s.Certificate = &Certificate{
		Admission: c.AdmissionregistrationV1(), Namespace: namespace, Lifetime: time.Hour, Metrics: metrics.New(),
	}
	if err := s.sync(t.Context()); err == nil || !strings.Contains(err.Error(), "over quota") || s.Certificate.Loaded() {
		t.Errorf("got %v, and a certificate: %t", err, s.Certificate.Loaded())
	}
	c.agreesWith(s)
}
