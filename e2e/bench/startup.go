package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

func measureStartup(ctx context.Context, kube *cluster.Cluster) {
	check(kube.LoadImages())
	check(kube.Install(ctx))
	check(kube.Swap(pods.Istio))
	var (
		alone            = newVariant("no sidecar")
		native           = newVariant("native sidecar", nativeProxy(""))
		nativeWithVolume = newVariant("native sidecar, and an emptyDir", nativeProxy(""), emptyDir)
		swapped          = newVariant("swapped image", pods.With(pods.Istio.IdleSwapped()))
		injected         = newVariant("injected", proxy(""))
		wrapped          = newVariant("injected, wrap-workload", proxy(""), fastPath)
	)
	runOneAtATime(ctx, kube, alone, native, nativeWithVolume, swapped, injected, wrapped)
	target("injected / native", injected.times.mean()/native.times.mean(), "×", 0.8)
	report("injected / native with an emptyDir", injected.times.mean()/nativeWithVolume.times.mean(), "×")
}

func measureImageVolume(ctx context.Context, kube *cluster.Cluster) {
	check(kube.LoadImages())
	check(kube.Install(ctx, "webhook.imageVolume=true"))
	var (
		alone      = newVariant("no sidecar")
		withVolume = newVariant("no sidecar, and an emptyDir", emptyDir)
		mounted    = newVariant("image volume", proxy(""))
		wrapped    = newVariant("image volume, wrap-workload", proxy(""), fastPath)
	)
	runOneAtATime(ctx, kube, alone, withVolume, mounted, wrapped)
	target("image volume / no sidecar", mounted.times.mean()/alone.times.mean(), "×", 1.5)
	report("image volume / no sidecar with an emptyDir", mounted.times.mean()/withVolume.times.mean(), "×")
}

// emptyDir shows what the kubelet's wait for a pod's first volume costs. The other baselines have no volume at all.
func emptyDir(pod *corev1.Pod) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch"})
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
}

// runOneAtATime times pods whose workload exits at once, from their creation.
func runOneAtATime(ctx context.Context, kube *cluster.Cluster, variants ...*variant) {
	random := rand.New(rand.NewPCG(1, 0))
	untilExit := map[*variant]samples{}
	for i, v := range slices.Repeat(variants, 24) {
		time.Sleep(time.Duration(random.Int64N(int64(time.Second)))) // out of step with the kubelet's one-second loop
		pod := pods.New(fmt.Sprint("pod-", i), append([]pods.Option{pods.Work("main", "-stamp")}, v.options...)...)
		start := time.Now()
		pod = runToSuccess(ctx, kube, "default", pod)
		v.times = append(v.times, time.Since(start))
		untilExit[v] = append(untilExit[v], stampOf(pod, "main").Sub(start))
	}
	for _, v := range variants {
		report("creation to Succeeded: "+v.name, v.times.mean(), fmt.Sprintf("s ± %.2f, mean of %d", v.times.standardError(), len(v.times)))
		report("  of which, until the workload exits", untilExit[v].mean(), "s")
	}
}
