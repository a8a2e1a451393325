package meshes

import (
	"context"
	_ "embed"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

//go:embed dapr.yaml
var daprValues string

// InstallDapr returns once its injector answers.
func InstallDapr(ctx context.Context, kube *cluster.Cluster) error {
	if err := kube.LoadDaprImages(); err != nil {
		return err
	}
	values, err := render(daprValues, offline())
	if err != nil {
		return err
	}
	if err := installCharts(kube, "dapr-system", values, cluster.MeshTool("dapr/chart")); err != nil {
		return err
	}
	return cluster.Eventually(func() error {
		_, err := kube.Admit(ctx, "default", pods.New("probe", pods.Work("main", ""), WithDapr))
		return err
	})
}

// WithDapr asks for daprd, under the app ID "job".
func WithDapr(pod *corev1.Pod) {
	pods.Label("e2e.test/dapr", "true")(pod)
	pod.Annotations["dapr.io/enabled"], pod.Annotations["dapr.io/app-id"] = "true", "job"
	pod.Annotations["dapr.io/env"] = strings.Join(cluster.Offline, ",")
	pod.Spec.AutomountServiceAccountToken = nil // daprd reads Secrets with it
}
