// Package meshes installs a real Istio on the test node, for the scenarios and the benchmark that need one.
package meshes

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"text/template"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// Istio's own annotations.
const (
	NativeAnnotation = "sidecar.istio.io/nativeSidecar"
	ConfigAnnotation = "proxy.istio.io/config"
)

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

// Labels put a namespace into the mesh.
func (o Order) Labels() map[string]string {
	if o == First {
		return map[string]string{"istio-injection": "enabled"}
	}
	return map[string]string{orderLabel: string(o)}
}

//go:embed values.yaml
var valuesTemplate string

const strictEverywhere = `{"apiVersion": "security.istio.io/v1", "kind": "PeerAuthentication",
	"metadata": {"name": "default", "namespace": "istio-system"}, "spec": {"mtls": {"mode": "STRICT"}}}`

// Istio is an installation, with STRICT mTLS in every namespace.
type Istio struct {
	*cluster.Cluster
	// server is the address of a meshed server.
	server string
}

// InstallIstio returns once the server is ready.
func InstallIstio(ctx context.Context, kube *cluster.Cluster) (*Istio, error) {
	i := &Istio{Cluster: kube}
	for _, step := range []func(context.Context) error{i.applyCharts, i.copyWebhook, i.startServer} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return i, nil
}

// URL answers 200 only to a caller that proves, by mTLS, that it is in the namespace.
func (i *Istio) URL(namespace string) string { return "http://" + i.server + "/only-from/" + namespace }

// MeshedNamespace creates a namespace, and returns once it holds the certificate that every proxy mounts.
func (i *Istio) MeshedNamespace(ctx context.Context, prefix string, order Order) (string, error) {
	namespace, err := i.Namespace(ctx, prefix, order.Labels())
	if err != nil {
		return "", err
	}
	return namespace, i.AwaitRootCertificate(ctx, namespace)
}

// AwaitRootCertificate spares a pod the kubelet's backoff for a missing ConfigMap.
func (i *Istio) AwaitRootCertificate(ctx context.Context, namespace string) error {
	return cluster.Eventually(func() error {
		_, err := i.CoreV1().ConfigMaps(namespace).Get(ctx, "istio-ca-root-cert", metav1.GetOptions{})
		return err
	})
}

func kubectl(stdin string, args ...string) error {
	_, err := cluster.Run([]byte(stdin), append([]string{"kubectl", "-n", "istio-system"}, args...)...)
	return err
}

func (i *Istio) applyCharts(ctx context.Context) error {
	if err := i.LoadIstioImages(); err != nil {
		return err
	}
	if err := kubectl("", "create", "namespace", "istio-system"); err != nil {
		return err
	}
	// The Service comes first, because the values must name its address.
	service, err := i.CoreV1().Services("istio-system").Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "istiod"},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "https-dns", Port: 15012}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	values, err := renderValues(service.Spec.ClusterIP)
	if err != nil {
		return err
	}
	for _, chart := range []string{"base", "istio-discovery"} {
		manifests, err := cluster.Run(values, "helm", "template", chart, cluster.MeshTool("istio/"+chart), "--namespace", "istio-system",
			"--kube-version", fmt.Sprintf("1.%d.0", i.Minor), "--values", "-")
		if err != nil {
			return err
		}
		if err := kubectl(manifests, "apply", "--server-side", "--force-conflicts", "-f", "-"); err != nil {
			return err
		}
	}
	if err := kubectl("", "rollout", "status", "deployment/istiod", "--timeout", cluster.Timeout.String()); err != nil {
		return err
	}
	return cluster.Eventually(func() error { return kubectl(strictEverywhere, "apply", "-f", "-") })
}

func renderValues(istiodIP string) ([]byte, error) {
	offline := map[string]string{}
	for _, variable := range pods.Variables(cluster.Offline...) {
		offline[variable.Name] = variable.Value
	}
	var values bytes.Buffer
	err := template.Must(template.New("values").Parse(valuesTemplate)).Execute(&values, struct {
		IstiodIP string
		Offline  map[string]string
	}{istiodIP, offline})
	return values.Bytes(), err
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
		webhook.NamespaceSelector = &metav1.LabelSelector{MatchLabels: order.Labels()}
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

func (i *Istio) startServer(ctx context.Context) error {
	namespace, err := i.MeshedNamespace(ctx, "server", First)
	if err != nil {
		return err
	}
	server := pods.New("server", pods.With(pods.Standin("server", "agent -listen=:8080")), pods.Label("app", "server"))
	server.Spec.RestartPolicy = corev1.RestartPolicyAlways
	service, err := i.CoreV1().Services(namespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "server"},
		Spec:       corev1.ServiceSpec{Selector: server.Labels, Ports: []corev1.ServicePort{{Name: "http", Port: 8080}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	i.server = net.JoinHostPort(service.Spec.ClusterIP, "8080")
	if err := cluster.Eventually(func() error {
		_, err := i.CoreV1().Pods(namespace).Create(ctx, server, metav1.CreateOptions{})
		return err
	}); err != nil {
		return err
	}
	_, err = i.AwaitPod(ctx, namespace, metav1.ListOptions{}, isReady)
	if err != nil {
		log, _ := cluster.Run(nil, "kubectl", "-n", namespace, "logs", "server", "--all-containers", "--ignore-errors", "--tail", "40")
		return fmt.Errorf("waiting for the meshed server: %w\n%s", err, log)
	}
	return nil
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
