package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// measureDeletion deletes one pod at a time. Its workload exits as soon as it gets SIGTERM, which is
// the worst case: all the time that the pod takes after that is ours.
func measureDeletion(ctx context.Context, kube *cluster.Cluster) {
	check(kube.LoadImages())
	check(kube.Install(ctx))
	var (
		alone    = newVariant("no sidecar")
		injected = newVariant("Lastcall", proxy("-no-quit -stamp"))
		oneEnded = newVariant("Lastcall, a second container has ended", proxy("-no-quit -stamp"), pods.Work("ended", ""))
		native   = newVariant("native sidecar", nativeProxy("-stamp"))
		all      = []*variant{alone, injected, oneEnded, native}
	)
	handovers := map[*variant]samples{}
	random := rand.New(rand.NewPCG(1, 0))
	for i, v := range slices.Repeat(all, 12) {
		named := startWorking(ctx, kube, fmt.Sprint("pod-", i), v)
		time.Sleep(time.Second + time.Duration(random.Int64N(int64(time.Second)))) // out of step with the kubelet's loop
		start := time.Now()
		check(kube.CoreV1().Pods("default").DeleteCollection(ctx, metav1.DeleteOptions{}, named))
		pod := must(kube.AwaitPod(ctx, "default", named, succeeded))
		v.times = append(v.times, time.Since(start))
		if v != alone {
			handovers[v] = append(handovers[v], stampOf(pod, pods.Istio.Proxy()).Sub(stampOf(pod, "main")))
		}
	}
	for _, v := range all {
		report("deletion to the final phase: "+v.name, v.times.mean(),
			fmt.Sprintf("s ± %.2f, mean of %d", v.times.standardError(), len(v.times)))
	}
	for _, v := range all[1:] {
		report("workload exit to the proxy's SIGTERM: "+v.name, handovers[v].mean(),
			fmt.Sprintf("s; longest %.3f", handovers[v].percentile(100)))
	}
	target("Lastcall: workload exit to the proxy's SIGTERM", handovers[injected].mean(), "s", 0.1)
	for _, v := range []*variant{injected, oneEnded} {
		target(v.name+": the longest, less the mean with no sidecar", v.times.percentile(100)-alone.times.mean(), "s", 3)
	}
}

// startWorking returns a selector for a pod that is past the hold, and stays in the API once it is deleted.
func startWorking(ctx context.Context, kube *cluster.Cluster, name string, v *variant) metav1.ListOptions {
	client, named := kube.CoreV1().Pods("default"), metav1.ListOptions{FieldSelector: "metadata.name=" + name}
	pod := pods.New(name, append([]pods.Option{pods.Work("main", "-announce -stamp -for=1h -after-term=1ms")}, v.options...)...)
	pod.Finalizers = []string{"e2e.test/keep"}
	must(client.Create(ctx, pod, metav1.CreateOptions{}))
	awaitWork(ctx, kube, "default", name)
	return named
}
