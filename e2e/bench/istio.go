package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/meshes"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/proto/names"
)

// measureIstio compares each way to end a Job with Istio's own native mode. An image volume is set for
// a whole installation, so it gets a second one, and a baseline of its own.
func measureIstio(ctx context.Context, kube *cluster.Cluster) {
	check(kube.LoadImages())
	istio := must(meshes.InstallIstio(ctx, kube))
	native := func() *variant {
		return newVariant("Istio's native mode", pods.Annotate(meshes.NativeAnnotation, "true"))
	}

	check(kube.Install(ctx))
	compareOnIstio(ctx, istio, native(), newVariant("initd"), newVariant("the fast path", pods.Annotate(names.WrapWorkload, "true")))
	check(kube.Install(ctx, "webhook.imageVolume=true"))
	compareOnIstio(ctx, istio, native(), newVariant("an image volume"))
}

func compareOnIstio(ctx context.Context, istio *meshes.Istio, baseline *variant, others ...*variant) {
	all := append([]*variant{baseline}, others...)
	random := rand.New(rand.NewPCG(1, 0))
	compare := func(what string) {
		for _, v := range all {
			report(what+": "+v.name, v.times.mean(), fmt.Sprintf("s ± %.2f, mean of %d", v.times.standardError(), len(v.times)))
		}
		for _, v := range others {
			target(what+": "+v.name+" / native", v.times.mean()/baseline.times.mean(), "×", 0.8)
		}
	}

	for range 4 {
		namespace := must(istio.MeshedNamespace(ctx, "bench", meshes.First))
		endTogether(ctx, istio.Cluster, namespace, slices.Repeat(all, 4), random, 8*time.Second, func() {})
	}
	compare("workload exit to Succeeded")

	namespace := must(istio.MeshedNamespace(ctx, "bench", meshes.First))
	untilExit := map[*variant]samples{}
	for _, v := range all {
		v.times = nil
	}
	for i, v := range slices.Repeat(all, 8) {
		time.Sleep(time.Duration(random.Int64N(int64(time.Second)))) // out of step with the kubelet's one-second loop
		work := pods.Work("main", "-stamp -call="+istio.URL(namespace))
		start := time.Now()
		pod := runToSuccess(ctx, istio.Cluster, namespace, pods.New(fmt.Sprint("pod-", i), append([]pods.Option{work}, v.options...)...))
		v.times, untilExit[v] = append(v.times, time.Since(start)), append(untilExit[v], stampOf(pod, "main").Sub(start))
	}
	compare("creation to Succeeded")
	for _, v := range all {
		report("of which, until the workload has made its call: "+v.name, untilExit[v].mean(), "s")
	}
}

func runToSuccess(ctx context.Context, kube *cluster.Cluster, namespace string, pod *corev1.Pod) *corev1.Pod {
	must(kube.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{}))
	return must(kube.AwaitPod(ctx, namespace, metav1.ListOptions{FieldSelector: "metadata.name=" + pod.Name}, succeeded))
}
