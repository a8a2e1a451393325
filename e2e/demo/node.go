package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// nodeWorld is a real Kubernetes, with the stand-in mesh in strict mode.
type nodeWorld struct {
	*cluster.Cluster
	namespace string
}

func newNodeWorld(ctx context.Context) (*nodeWorld, error) {
	kube, err := cluster.Connect()
	if err != nil {
		return nil, err
	}
	fmt.Printf("A real Kubernetes 1.%d, with a stand-in for Istio.\n", kube.Minor)
	return &nodeWorld{Cluster: kube}, cmp.Or(kube.LoadImages(), kube.InstallMesh(ctx))
}

func (w *nodeWorld) runJob(ctx context.Context, condition func(*corev1.Pod) bool) (_ *corev1.Pod, err error) {
	if w.namespace, err = w.Namespace(ctx, "demo", cluster.Meshed(pods.Istio, cluster.MeshFirst)); err != nil {
		return nil, err
	}
	job := pods.Job(pods.New("backup", pods.Work("main", "-for=1s -patient -proxy="+pods.Istio.Admin())))
	if _, err := w.BatchV1().Jobs(w.namespace).Create(ctx, job, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	return w.AwaitPod(ctx, w.namespace, metav1.ListOptions{}, condition)
}

func (w *nodeWorld) removeJob(ctx context.Context) (*corev1.Pod, error) {
	pod, err := w.AwaitPod(ctx, w.namespace, metav1.ListOptions{}, func(*corev1.Pod) bool { return true })
	return pod, cmp.Or(err, w.CoreV1().Namespaces().Delete(ctx, w.namespace, metav1.DeleteOptions{}))
}

func (w *nodeWorld) install(ctx context.Context) error {
	fmt.Println("   $ kubectl apply -f deploy/install.yaml")
	if _, err := cluster.Run(nil, "kubectl", "apply", "-f", cluster.Path("deploy/install.yaml")); err != nil {
		return err
	}
	return w.AwaitLastcall(ctx, true)
}

func (w *nodeWorld) event(ctx context.Context) (message string, err error) {
	err = cluster.Eventually(func() error {
		events, err := w.CoreV1().Events(w.namespace).List(ctx, metav1.ListOptions{FieldSelector: "source=lastcall,reason=WorkloadEnded"})
		if err != nil || len(events.Items) == 0 {
			return cmp.Or(err, errors.New("no Event was recorded"))
		}
		message = events.Items[0].Message
		return nil
	})
	return message, err
}

func (w *nodeWorld) close() { w.Close() }
