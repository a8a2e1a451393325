package meshes

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// ErrNoLinkerd says how to have Linkerd run.
var ErrNoLinkerd = fmt.Errorf("no run on Linkerd: set LINKERD to a folder that holds the charts %q and the programs %q and %q",
	linkerdCharts, cluster.LinkerdProxyPrograms, cluster.LinkerdControllerPrograms)

// LinkerdNative asks for Linkerd's native mode.
var LinkerdNative = pods.Annotate("config.linkerd.io/proxy-enable-native-sidecar", "true")

var linkerdCharts = []string{"linkerd-crds", "linkerd-control-plane"}

const linkerdLabel = "e2e.test/linkerd"

//go:embed linkerd.yaml
var linkerdValues string

// Linkerd is an installation, whose proxies are ordinary containers as they were by default up to 2.19.
type Linkerd struct {
	*cluster.Cluster
	server
	annotations map[string]string
}

// InstallLinkerd takes it from the folder $LINKERD, and returns once the server is ready.
func InstallLinkerd(ctx context.Context, kube *cluster.Cluster) (*Linkerd, error) {
	folder := os.Getenv("LINKERD")
	if folder == "" {
		return nil, ErrNoLinkerd
	}
	if err := kube.LoadLinkerdImages(folder); err != nil {
		return nil, err
	}
	values, err := withNewAuthority(linkerdValues)
	if err != nil {
		return nil, err
	}
	var charts []string
	for _, chart := range linkerdCharts {
		charts = append(charts, filepath.Join(folder, chart))
	}
	if err := installCharts(kube, "linkerd", values, charts...); err != nil {
		return nil, err
	}
	l := &Linkerd{Cluster: kube, annotations: map[string]string{"linkerd.io/inject": "enabled"}}
	return l, l.start(ctx, kube, l)
}

// With is the mesh, as it is for a namespace that has those annotations too.
func (l Linkerd) With(annotations map[string]string) *Linkerd {
	l.annotations = maps.Clone(l.annotations)
	maps.Copy(l.annotations, annotations)
	return &l
}

// Namespace waits until the injector has seen it.
func (l *Linkerd) Namespace(ctx context.Context) (string, error) {
	namespace, err := l.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "linkerd-", Labels: map[string]string{linkerdLabel: ""}, Annotations: l.annotations,
	}}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	if err := l.ServiceAccount(ctx, namespace.Name); err != nil {
		return "", err
	}
	return namespace.Name, cluster.Eventually(func() error {
		admitted, err := l.Admit(ctx, namespace.Name, pods.New("probe", pods.Work("main", "")))
		if err == nil && len(admitted.Spec.Containers) == 1 {
			return errors.New("the probe got no proxy")
		}
		return err
	})
}

// withNewAuthority fills in a root certificate, which also issues the proxies'.
func withNewAuthority(values string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	root, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "identity.linkerd.cluster.local"}, key)
	if err != nil {
		return nil, err
	}
	certificatePEM, certificateErr := certutil.EncodeCertificates(root)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	filled, err := render(values, map[string]string{"Certificate": string(certificatePEM), "Key": string(keyPEM), "Label": linkerdLabel})
	return filled, errors.Join(certificateErr, keyErr, err)
}
