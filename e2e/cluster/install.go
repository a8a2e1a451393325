package cluster

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// Order is whether the mesh's webhook runs before Lastcall's or after it.
type Order string

// The orders.
const (
	MeshFirst Order = "mesh-first"
	MeshLast  Order = "mesh-last"
	// MeshLastTwice is called again after Lastcall's second pass, and so has the last word.
	MeshLastTwice Order = "mesh-last-twice"
)

// Meshed returns the labels that put a namespace into the stand-in mesh.
func Meshed(mesh pods.Mesh, order Order) map[string]string {
	return map[string]string{"standin/mesh": string(mesh), "standin/order": string(order)}
}

//go:embed mesh.yaml
var meshTemplate string

// InstallMesh returns once the stand-in injector answers.
func (c *Cluster) InstallMesh(ctx context.Context) error {
	certificate, key, err := certutil.GenerateSelfSignedCertKey("injector.standin.svc", nil, nil)
	if err != nil {
		return err
	}
	var manifests bytes.Buffer
	if err := template.Must(template.New("mesh").Parse(meshTemplate)).Execute(&manifests, struct {
		Certificate, Key, Image string
		Orders                  map[Order]string
		Meshes                  []pods.Mesh
	}{
		base64.StdEncoding.EncodeToString(certificate), base64.StdEncoding.EncodeToString(key), pods.InjectorImage,
		map[Order]string{MeshFirst: "aa-standin", MeshLast: "zzz-standin", MeshLastTwice: "zzz-standin-twice"},
		[]pods.Mesh{pods.Istio, pods.Linkerd, pods.OldWebhook},
	}); err != nil {
		return err
	}
	if _, err := Run(manifests.Bytes(), "kubectl", "apply", "-f", "-"); err != nil {
		return err
	}
	namespace, err := c.Namespace(ctx, "mesh-probe", Meshed(pods.Istio, MeshLast))
	if err != nil {
		return err
	}
	defer c.CoreV1().Namespaces().Delete(ctx, namespace, metav1.DeleteOptions{}) //nolint:errcheck // it is empty
	return Eventually(func() error {
		admitted, err := c.Admit(ctx, namespace, pods.New("probe", pods.Work("main", ""), pods.Annotate(names.Enabled, "false")))
		if err == nil && len(admitted.Spec.Containers) == 1 {
			return errors.New("the stand-in injector did not run")
		}
		return err
	})
}

// Admit returns pod as the webhooks would leave it, and stores nothing.
func (c *Cluster) Admit(ctx context.Context, namespace string, pod *corev1.Pod) (*corev1.Pod, error) {
	return c.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// Render returns the shipped manifests or, given chart values such as "replicas=1" or "--values=FILE", the chart's.
func (c *Cluster) Render(values ...string) ([]byte, error) {
	if len(values) > 0 {
		return c.renderChart(Path("deploy/chart"), values)
	}
	return c.Shipped("install.yaml")
}

// Shipped returns one of the files in deploy, with the admission policy if the cluster has that API.
func (c *Cluster) Shipped(file string) ([]byte, error) {
	manifests, err := os.ReadFile(Path("deploy/" + file))
	if err != nil || c.Minor < 30 {
		return manifests, err
	}
	policy, err := os.ReadFile(Path("deploy/admission-policy.yaml"))
	return append(manifests, policy...), err
}

func (c *Cluster) renderChart(chart string, values []string) ([]byte, error) {
	command := []string{
		"helm", "template", "lastcall", chart, "--namespace", "lastcall",
		"--kube-version", "1." + strconv.Itoa(c.Minor) + ".0", "--set=createNamespace=true",
	}
	for _, value := range values {
		if !strings.HasPrefix(value, "--") {
			value = "--set=" + value
		}
		command = append(command, value)
	}
	rendered, err := Run(nil, command...)
	return []byte(rendered), err
}

// Install leaves exactly what Render returns in place and working. It keeps the signing key.
func (c *Cluster) Install(ctx context.Context, values ...string) error {
	manifests, err := c.Render(values...)
	if err != nil {
		return err
	}
	if err := c.Apply(ctx, manifests); err != nil {
		return err
	}
	has := func(flag string) bool { return bytes.Contains(manifests, []byte(flag)) }
	return c.AwaitLastcall(ctx, has("https-webhook") && !has("--dry-run") && !has("--watch-namespaces") && !has("--opt-in"))
}

// Apply replaces the installation with manifests, and does not wait for it.
func (c *Cluster) Apply(ctx context.Context, manifests []byte) error {
	if !bytes.Equal(manifests, c.installed) {
		if err := c.Uninstall(ctx); err != nil {
			return err
		}
	}
	c.installed = manifests
	_, err := Run(manifests, "kubectl", "apply", "-f", "-")
	return err
}

// Upgrade applies what Render returns over whatever is installed, and returns once its replicas are gone.
func (c *Cluster) Upgrade(ctx context.Context, values ...string) (err error) {
	c.installed, err = c.Render(values...)
	if err != nil {
		return err
	}
	if err := c.Install(ctx, values...); err != nil {
		return err
	}
	return c.awaitReplicas(ctx, 2)
}

// Uninstall uses the documented command, which keeps the namespace and the key in it.
func (c *Cluster) Uninstall(ctx context.Context) error {
	if c.installed == nil {
		return c.awaitReplicas(ctx, 0) // Helm's uninstall does not wait for them
	}
	_, err := Run(c.installed, "kubectl", "delete", "-f", "-", "-l", "app.kubernetes.io/name=lastcall", "--ignore-not-found")
	if err != nil {
		return err
	}
	c.installed = nil
	return c.awaitReplicas(ctx, 0)
}

// Scale returns once exactly that many replicas exist, and all are ready.
func (c *Cluster) Scale(ctx context.Context, replicas int) error {
	_, err := Run(nil, "kubectl", "-n", "lastcall", "scale", "deployment/controlplane", "--replicas", strconv.Itoa(replicas))
	if err != nil {
		return err
	}
	return c.awaitReplicas(ctx, replicas)
}

// AwaitLastcall returns once the rollout is over and, if asked, pods in the default namespace get initd.
func (c *Cluster) AwaitLastcall(ctx context.Context, injecting bool) error {
	_, err := Run(nil, "kubectl", "-n", "lastcall", "rollout", "status", "deployment/controlplane", "--timeout", Timeout.String())
	if err != nil || !injecting {
		return err
	}
	return c.AwaitInjection(ctx, "default")
}

// AwaitInjection waits for the Service and the API server to catch up with the webhook.
func (c *Cluster) AwaitInjection(ctx context.Context, namespace string) error {
	probe := pods.New("probe", pods.Work("main", ""), pods.With(pods.Standin("agent", "agent")),
		pods.Annotate(names.Sidecars, "agent"), pods.Annotate(names.Method, "initd"), pods.Annotate(pods.Unmeshed, "true"))
	return Eventually(func() error {
		admitted, err := c.Admit(ctx, namespace, probe)
		if err == nil && !strings.Contains(admitted.Spec.String(), "lastcall") {
			return errors.New("the webhook did not inject a trial pod")
		}
		return err
	})
}

// Replicas lists the controlplane's pods.
func (c *Cluster) Replicas(ctx context.Context) ([]corev1.Pod, error) {
	list, err := c.CoreV1().Pods("lastcall").List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=lastcall"})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func (c *Cluster) awaitReplicas(ctx context.Context, want int) error {
	return Eventually(func() error {
		replicas, err := c.Replicas(ctx)
		ready := 0
		for _, replica := range replicas {
			if pods.Status(&replica, "controlplane").Ready {
				ready++
			}
		}
		if err == nil && (len(replicas) != want || ready != want) {
			return fmt.Errorf("%d replicas exist and %d are ready; want %d", len(replicas), ready, want)
		}
		return err
	})
}
