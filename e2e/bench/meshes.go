package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/meshes"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// measureIstio compares each way to end a Job with Istio's own native mode. An image volume is set for
// a whole installation, so it gets a second one, and a baseline of its own.
func measureIstio(ctx context.Context, kube *cluster.Cluster) {
	check(kube.LoadImages())
	istio := must(meshes.InstallIstio(ctx, kube)).In(meshes.First)
	native := func() *variant { return newVariant("Istio's native mode", meshes.IstioNative) }

	check(kube.Install(ctx))
	compareOn(ctx, kube, istio, native(), newVariant("initd"), newVariant("the fast path", fastPath))
	check(kube.Install(ctx, "webhook.imageVolume=true"))
	compareOn(ctx, kube, istio, native(), newVariant("an image volume"))
}

func measureLinkerd(ctx context.Context, kube *cluster.Cluster) {
	check(kube.LoadImages())
	linkerd, err := meshes.InstallLinkerd(ctx, kube)
	if errors.Is(err, meshes.ErrNoLinkerd) {
		fmt.Println(err)
		return
	}
	check(err)
	check(kube.Install(ctx))
	compareOn(ctx, kube, linkerd, newVariant("Linkerd's native mode", meshes.LinkerdNative), newVariant("initd"),
		newVariant("the fast path", fastPath))
}

var fastPath = pods.Annotate(names.WrapWorkload, "true")

func compareOn(ctx context.Context, kube *cluster.Cluster, mesh meshes.Mesh, baseline *variant, others ...*variant) {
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
		namespace := must(mesh.Namespace(ctx))
		endTogether(ctx, kube, namespace, slices.Repeat(all, 4), random, 8*time.Second, func() {})
	}
	compare("workload exit to Succeeded")

	namespace := must(mesh.Namespace(ctx))
	untilExit := map[*variant]samples{}
	for _, v := range all {
		v.times = nil
	}
	for i, v := range slices.Repeat(all, 8) {
		time.Sleep(time.Duration(random.Int64N(int64(time.Second)))) // out of step with the kubelet's one-second loop
		work := pods.Work("main", "-stamp -call="+mesh.URL(namespace))
		start := time.Now()
		pod := runToSuccess(ctx, kube, namespace, pods.New(fmt.Sprint("pod-", i), append([]pods.Option{work}, v.options...)...))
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
