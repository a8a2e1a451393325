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

	start := time.Now()
	pid, stop := startControlplane(os.Getenv("KUBECONFIG"))
	defer stop()
	signalled := map[string]bool{}
	must(kube.AwaitPod(ctx, "default", metav1.ListOptions{}, func(pod *corev1.Pod) bool {
		if len(pod.Spec.EphemeralContainers) > 0 {
			signalled[pod.Name] = true
		}
		return len(signalled) == count
	}))
	target("from the start of a replica until 1,000 hung pods have their first step", time.Since(start).Seconds(), "s", 60)
	report("peak RSS", mebibytes(pid, "VmHWM"), "MiB")
}
