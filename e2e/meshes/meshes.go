// Package meshes installs real meshes on the test node, for the scenarios and the benchmarks that need one.
package meshes

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// Mesh is a real mesh, with a server in it.
type Mesh interface {
	// Namespace creates one, and returns once its pods get the proxy.
	Namespace(ctx context.Context) (string, error)
	// URL answers 200 only to a caller that proves, by mTLS, that it is in the namespace.
	URL(namespace string) string
}

// render executes a template of a chart's values.
func render(values string, fields map[string]string) ([]byte, error) {
	var rendered bytes.Buffer
	err := template.Must(template.New("values").Parse(values)).Execute(&rendered, fields)
	return rendered.Bytes(), err
}

func offline() map[string]string {
	variables := map[string]string{}
	for _, variable := range pods.Variables(cluster.Offline...) {
		variables[variable.Name] = variable.Value
	}
	return variables
}

// installCharts returns once every Deployment of the charts is available.
func installCharts(kube *cluster.Cluster, namespace string, values []byte, charts ...string) error {
	kubectl := func(stdin string, args ...string) error {
		_, err := cluster.Run([]byte(stdin), append([]string{"kubectl", "-n", namespace}, args...)...)
		return err
	}
	if err := kubectl("", "create", "namespace", namespace); err != nil {
		return err
	}
	for _, chart := range charts {
		manifests, err := cluster.Run(values, "helm", "template", namespace, chart, "--namespace", namespace, "--include-crds",
			"--kube-version", fmt.Sprintf("1.%d.0", kube.Minor), "--values", "-")
		if err != nil {
			return err
		}
		// A chart may hold both a CRD and an object of that kind, which the first try cannot create.
		apply := func() error { return kubectl(manifests, "apply", "--server-side", "--force-conflicts", "-f", "-") }
		if err := cluster.Eventually(apply); err != nil {
			return err
		}
	}
	if err := kubectl("", "wait", "deployments", "--all", "--for=condition=Available", "--timeout", cluster.Timeout.String()); err != nil {
		return fmt.Errorf("%w\n%s", err, logsIn(namespace))
	}
	return nil
}

func logsIn(namespace string) string {
	state, _ := cluster.Run(nil, "kubectl", "-n", namespace, "get", "pods,events")
	logs, _ := cluster.Run(nil, "kubectl", "-n", namespace, "logs", "-l", "!none", "--all-containers", "--prefix", "--ignore-errors")
	return state + logs
}

// server is a meshed pod behind a Service.
type server struct{ address string }

func (s *server) URL(namespace string) string {
	return "http://" + s.address + "/only-from/" + namespace
}

func (s *server) start(ctx context.Context, kube *cluster.Cluster, mesh Mesh) error {
	namespace, err := mesh.Namespace(ctx)
	if err != nil {
		return err
	}
	pod := pods.New("server", pods.With(pods.Standin("server", "agent -listen=:8080")), pods.Label("app", "server"))
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	service, err := kube.CoreV1().Services(namespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "server"},
		Spec:       corev1.ServiceSpec{Selector: pod.Labels, Ports: []corev1.ServicePort{{Name: "http", Port: 8080}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	s.address = net.JoinHostPort(service.Spec.ClusterIP, "8080")
	if err := cluster.Eventually(func() error {
		_, err := kube.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	}); err != nil {
		return err
	}
	if _, err := kube.AwaitPod(ctx, namespace, metav1.ListOptions{}, isReady); err != nil {
		return fmt.Errorf("waiting for the meshed server: %w\n%s", err, logsIn(namespace))
	}
	return nil
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
