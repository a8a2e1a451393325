package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// onNode is a real Kubernetes, with the stand-in mesh in strict mode.
type onNode struct {
	*cluster.Cluster
	namespace string
}

func newOnNode(ctx context.Context) (*onNode, error) {
	kube, err := cluster.Connect()
	if err != nil {
		return nil, err
	}
	fmt.Printf("A real Kubernetes 1.%d, with a stand-in for Istio.\n", kube.Minor)
	if err := kube.LoadImages(); err != nil {
		return nil, err
	}
	return &onNode{Cluster: kube}, kube.InstallMesh(ctx)
}

func (env *onNode) runJob(ctx context.Context, condition func(*corev1.Pod) bool) (_ *corev1.Pod, err error) {
	env.namespace, err = env.Namespace(ctx, "demo", cluster.Meshed(pods.Istio, cluster.MeshFirst))
	if err != nil {
		return nil, err
	}
	job := pods.Job(pods.New("backup", pods.Work("main", "-for=1s -await-proxy -proxy="+pods.Istio.Admin())))
	if _, err := env.BatchV1().Jobs(env.namespace).Create(ctx, job, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	return env.awaitJob(ctx, condition)
}

func (env *onNode) awaitJob(ctx context.Context, condition func(*corev1.Pod) bool) (*corev1.Pod, error) {
	return env.AwaitPod(ctx, env.namespace, metav1.ListOptions{}, condition)
}

func (env *onNode) install(ctx context.Context) error {
	fmt.Println("   $ kubectl apply -f deploy/install.yaml")
	if _, err := cluster.Run(nil, "kubectl", "apply", "-f", cluster.Path("deploy/install.yaml")); err != nil {
		return err
	}
	return env.AwaitLastcall(ctx, true)
}

func (env *onNode) event(ctx context.Context) (message string, err error) {
	err = cluster.Eventually(func() error {
		events, err := env.CoreV1().Events(env.namespace).List(ctx, metav1.ListOptions{FieldSelector: "source=lastcall"})
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			if tellsOfStop(&event) {
				message = event.Message
				return nil
			}
		}
		return errors.New("no Event was recorded")
	})
	return message, err
}

func (env *onNode) proxyLog(ctx context.Context, pod *corev1.Pod) (string, error) {
	log, err := env.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: pods.Istio.Proxy()}).DoRaw(ctx)
	return string(log), err
}

func (env *onNode) close() { env.Close() }
