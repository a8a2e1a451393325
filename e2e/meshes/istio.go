package meshes

import (
	"context"
	_ "embed"
	"errors"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// IstioConfig is Istio's own annotation.
const IstioConfig = "proxy.istio.io/config"

// IstioNative asks for Istio's native mode.
var IstioNative = pods.Annotate("sidecar.istio.io/nativeSidecar", "true")

// Order is where Istio's webhook stands beside Lastcall's, and whether it is called again.
type Order string

// Each but the first is a copy of Istio's webhook configuration, under the name that gives it that place.
const (
	First      Order = "istio-sidecar-injector"
	FirstTwice Order = "istio-twice"
	Last       Order = "zzz-istio"
	LastTwice  Order = "zzz-istio-twice"
)

const orderLabel = "e2e.test/istio"

// labels put a namespace into the mesh.
func (o Order) labels() map[string]string {
	if o == First {
		return map[string]string{"istio-injection": "enabled"}
	}
	return map[string]string{orderLabel: string(o)}
}

//go:embed istio.yaml
var istioValues string

const strictEverywhere = `{"apiVersion": "security.istio.io/v1", "kind": "PeerAuthentication",
	"metadata": {"name": "default", "namespace": "istio-system"}, "spec": {"mtls": {"mode": "STRICT"}}}`

// Istio is an installation, with STRICT mTLS in every namespace.
type Istio struct {
	*cluster.Cluster
	server
}

// InstallIstio returns once the server is ready.
func InstallIstio(ctx context.Context, kube *cluster.Cluster) (*Istio, error) {
	i := &Istio{Cluster: kube}
	if err := i.applyCharts(); err != nil {
		return nil, err
	}
	if err := i.copyWebhook(ctx); err != nil {
		return nil, err
	}
	return i, i.start(ctx, kube, i.In(First))
}

// In is the mesh, as it is for a namespace whose pods meet its webhook in that order.
func (i *Istio) In(order Order) Mesh { return orderedIstio{i, order} }

type orderedIstio struct {
	*Istio
	order Order
}

func (i orderedIstio) Namespace(ctx context.Context) (string, error) {
	namespace, err := i.Cluster.Namespace(ctx, "istio", i.order.labels())
	if err != nil {
		return "", err
	}
	return namespace, i.AwaitRootCertificate(ctx, namespace)
}

// AwaitRootCertificate spares a pod the kubelet's backoff for a missing ConfigMap, which every proxy mounts.
func (i *Istio) AwaitRootCertificate(ctx context.Context, namespace string) error {
	return cluster.Eventually(func() error {
		_, err := i.CoreV1().ConfigMaps(namespace).Get(ctx, "istio-ca-root-cert", metav1.GetOptions{})
		return err
	})
}

func (i *Istio) applyCharts() error {
	if err := i.LoadIstioImages(); err != nil {
		return err
	}
	values, err := render(istioValues, offline())
	if err != nil {
		return err
	}
	charts := []string{cluster.MeshTool("istio/base"), cluster.MeshTool("istio/istio-discovery")}
	if err := installCharts(i.Cluster, "istio-system", values, charts...); err != nil {
		return err
	}
	return cluster.Eventually(func() error {
		_, err := cluster.Run([]byte(strictEverywhere), "kubectl", "apply", "-f", "-")
		return err
	})
}

func (i *Istio) copyWebhook(ctx context.Context) error {
	configurations := i.AdmissionregistrationV1().MutatingWebhookConfigurations()
	var webhook admissionv1.MutatingWebhook
	if err := cluster.Eventually(func() error {
		original, err := configurations.Get(ctx, string(First), metav1.GetOptions{})
		if err != nil {
			return err
		}
		webhook = original.Webhooks[0]
		if len(webhook.ClientConfig.CABundle) == 0 {
			return errors.New("istiod has not published its certificate")
		}
		return nil
	}); err != nil {
		return err
	}
	for _, order := range []Order{FirstTwice, Last, LastTwice} {
		webhook.NamespaceSelector = &metav1.LabelSelector{MatchLabels: order.labels()}
		webhook.ReinvocationPolicy = new(admissionv1.NeverReinvocationPolicy)
		if strings.HasSuffix(string(order), "-twice") {
			webhook.ReinvocationPolicy = new(admissionv1.IfNeededReinvocationPolicy)
		}
		if _, err := configurations.Create(ctx, &admissionv1.MutatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: string(order)}, Webhooks: []admissionv1.MutatingWebhook{webhook},
		}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
