package meshes

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

const kueueSystem, kueueLabel = "kueue-system", "e2e.test/kueue"

// Kueue admits no pod that requests a resource which the queue does not cover.
const clusterQueue = `
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: any}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: roomy}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, ephemeral-storage]
      flavors:
        - name: any
          resources:
            - {name: cpu, nominalQuota: 1000}
            - {name: memory, nominalQuota: 1Ti}
            - {name: ephemeral-storage, nominalQuota: 1Ti}
`

// A queue named "default" would also take the pods that ask for none.
const localQueue = `
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: queue}
spec: {clusterQueue: roomy}
`

// Queued puts a pod in the queue of a namespace that KueueNamespace has made.
var Queued = pods.Label("kueue.x-k8s.io/queue-name", "queue")

//go:embed kueue.yaml
var kueueValues string

// InstallKueue returns once its webhook answers. It manages plain pods only, and needs Kubernetes 1.29.
func InstallKueue(ctx context.Context, kube *cluster.Cluster) error {
	if kube.Minor < 29 {
		return fmt.Errorf("no run on Kueue: it needs Kubernetes 1.29, and this is 1.%d", kube.Minor)
	}
	if err := kube.LoadKueueImage(); err != nil {
		return err
	}
	values, err := render(kueueValues, map[string]string{"Label": kueueLabel})
	if err != nil {
		return err
	}
	if err := installCharts(kube, kueueSystem, values, cluster.MeshTool("kueue/chart")); err != nil {
		return err
	}
	if err := startKueue(ctx, kube); err != nil {
		return fmt.Errorf("%w\n%s", err, logsIn(kueueSystem))
	}
	return nil
}

func startKueue(ctx context.Context, kube *cluster.Cluster) error {
	if _, err := cluster.Run(nil, "kubectl", "-n", kueueSystem, "scale", "deployments", "--all", "--replicas=1"); err != nil {
		return err
	}
	if err := cluster.Eventually(func() error {
		secret, err := kube.CoreV1().Secrets(kueueSystem).Get(ctx, "kueue-webhook-server-cert", metav1.GetOptions{})
		if err == nil && len(secret.Data[corev1.TLSCertKey]) == 0 {
			return errors.New("the manager has written no certificate")
		}
		return err
	}); err != nil {
		return err
	}
	// The manager can wait minutes for that Secret to reach its volume. A change to the pod makes the kubelet write it now.
	if _, err := cluster.Run(nil, "kubectl", "-n", kueueSystem, "annotate", "pods", "--all", "e2e.test/certificate=written"); err != nil {
		return err
	}
	if err := applyQueue(kueueSystem, clusterQueue, "clusterqueue/roomy"); err != nil {
		return err
	}
	_, err := KueueNamespace(ctx, kube)
	return err
}

// KueueNamespace creates one with a LocalQueue, and returns once its Queued pods get Kueue's scheduling gate.
func KueueNamespace(ctx context.Context, kube *cluster.Cluster) (string, error) {
	namespace, err := kube.Namespace(ctx, "kueue", map[string]string{kueueLabel: ""})
	if err != nil {
		return "", err
	}
	if err := applyQueue(namespace, localQueue, "localqueue/queue"); err != nil {
		return "", err
	}
	return namespace, cluster.Eventually(func() error {
		admitted, err := kube.Admit(ctx, namespace, pods.New("probe", pods.Work("main", ""), Queued))
		if err == nil && len(admitted.Spec.SchedulingGates) == 0 {
			return errors.New("the probe got no scheduling gate")
		}
		return err
	})
}

// applyQueue returns once the queue is active. It tries again while Kueue's webhook refuses the manifests.
func applyQueue(namespace, manifests, queue string) error {
	if err := cluster.Eventually(func() error {
		_, err := cluster.Run([]byte(manifests), "kubectl", "-n", namespace, "apply", "--server-side", "-f", "-")
		return err
	}); err != nil {
		return err
	}
	_, err := cluster.Run(nil, "kubectl", "-n", namespace, "wait", queue, "--for=condition=Active", "--timeout", cluster.Timeout.String())
	return err
}
