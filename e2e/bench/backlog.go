package main

import (
	"context"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
)

// measureBacklog starts one replica on a cluster of hung pods. Nothing listens at their addresses.
func measureBacklog(ctx context.Context, kube *cluster.Cluster) {
	const count = 1000
	prepareAPIServer(ctx, kube)
	hung := createJobPods(ctx, kube, 0, count)
	inParallel(count, func(i int) { endWorkload(ctx, kube, hung[i]) })
	pods := kube.CoreV1().Pods("default")
	now := must(pods.List(ctx, metav1.ListOptions{Limit: 1})).ResourceVersion
	watcher := must(pods.Watch(ctx, metav1.ListOptions{ResourceVersion: now}))
	defer watcher.Stop()

	start := time.Now()
	pid, stop := startControlplane(os.Getenv("KUBECONFIG"))
	defer stop()
	for patched := map[string]bool{}; len(patched) < count; {
		pod := (<-watcher.ResultChan()).Object.(*corev1.Pod)
		if pod.Spec.Containers[1].Image != exitImage || patched[pod.Name] {
			continue
		}
		patched[pod.Name] = true
		if len(patched) == 1 { // the others wait until a kubelet has run the exit image in this one
			pod.Status.ContainerStatuses[1].ContainerID += "-exit"
			must(pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}))
		}
	}
	target("from the start of a replica until 1,000 hung pods are patched", time.Since(start).Seconds(), "s", 60)
	report("peak RSS", mebibytes(pid, "VmHWM"), "MiB")
}
