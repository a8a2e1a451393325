package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// variant is one way to give a workload a proxy, and the times that it took.
type variant struct {
	name    string
	options []pods.Option
	times   samples
}

func nativeProxy(flags string) pods.Option {
	proxy := pods.Istio.Idle(flags)
	proxy.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	return func(pod *corev1.Pod) { pod.Spec.InitContainers = append(pod.Spec.InitContainers, proxy) }
}

func newVariant(name string, options ...pods.Option) *variant {
	return &variant{name: name, options: options}
}

func proxy(flags string) pods.Option {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, pods.Istio.Idle(flags))
		pods.Istio.Mark(pod)
	}
}

// probedProxy has a readiness probe, as a mesh's does. A signal waits for that to pass.
func probedProxy(pod *corev1.Pod) {
	proxy("-no-quit")(pod)
	pod.Spec.Containers[len(pod.Spec.Containers)-1].ReadinessProbe = &corev1.Probe{
		PeriodSeconds: 2, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(15021)}},
	}
}

// noInitd keeps the webhook away from a pod. The annotation goes when its work is released.
var noInitd = pods.Annotate(names.Enabled, "false")

func measureEndings(ctx context.Context, kube *cluster.Cluster) {
	check(kube.LoadImages())
	check(kube.Install(ctx))
	var (
		alone     = newVariant("no sidecar")
		wrapped   = newVariant("Lastcall, wrap-workload", proxy("-no-quit"), fastPath)
		called    = newVariant("Lastcall", proxy("-no-quit"))
		native    = newVariant("native sidecar", nativeProxy(""))
		signalled = newVariant("Lastcall, by a signal", probedProxy, noInitd)
		swallowed = newVariant("Lastcall, signal, port dropped", probedProxy, noInitd, pods.Firewall("DROP"))
		replaced  = newVariant("Lastcall, by the exit image", pods.With(pods.Istio.Idle("-no-quit")),
			pods.Annotate(names.Method, "replace"))
		dropped    = newVariant("Lastcall, port dropped", proxy("-no-quit"), pods.Firewall("DROP"))
		calledSlow = newVariant("Lastcall, 5 s drain", proxy("-drain=5s"))
		nativeSlow = newVariant("native sidecar, 5 s drain", nativeProxy("-drain=5s"))
		all        = []*variant{alone, wrapped, called, native, signalled, dropped, swallowed, replaced, calledSlow, nativeSlow}
	)
	random := rand.New(rand.NewPCG(1, 0))
	// The size of a batch is the load on the node, so it must not grow with the number of variants.
	const podsOfEach, batchSize = 32, 32
	for batch := range slices.Chunk(slices.Repeat(all, podsOfEach), batchSize) {
		endTogether(ctx, kube, plainNamespace(ctx, kube), batch, random, 12*time.Second, func() {})
	}
	for _, v := range all {
		report("workload exit to Succeeded: "+v.name, v.times.mean(),
			fmt.Sprintf("s ± %.2f, mean of %d; longest %.2f", v.times.standardError(), len(v.times), v.times.percentile(100)))
	}
	target("Lastcall / native", called.times.mean()/native.times.mean(), "×", 0.8)
	target("a signal / native", signalled.times.mean()/native.times.mean(), "×", 1.3)
	target("a rehearsed replacement / native", replaced.times.mean()/native.times.mean(), "×", 1.6)
	target("what a swallowed call adds to a signal", swallowed.times.mean()-signalled.times.mean(), "s", 1)
	target("wrap-workload / no sidecar", wrapped.times.mean()/alone.times.mean(), "×", 1.1)
	target("Lastcall / native, 5 s drain", calledSlow.times.mean()/nativeSlow.times.mean(), "×", 0.4)
	target("port dropped: the longest, less the usual mean", dropped.times.percentile(100)-called.times.mean(), "s", 3)
	check(os.WriteFile(cluster.Path("docs/endings.svg"), drawChart(all), 0o644))
}

func measureReplicaLoss(ctx context.Context, kube *cluster.Cluster) {
	check(kube.LoadImages())
	check(kube.Install(ctx))
	usual, oneKilled := newVariant("two replicas", proxy("")), newVariant("one killed", proxy(""))
	random := rand.New(rand.NewPCG(1, 0))
	const rounds = 4
	missed := 0
	for range rounds {
		endTogether(ctx, kube, plainNamespace(ctx, kube), slices.Repeat([]*variant{usual}, 6), random, 3*time.Second, func() {})
		endTogether(ctx, kube, plainNamespace(ctx, kube), slices.Repeat([]*variant{oneKilled}, 6), random, 3*time.Second, func() {
			// The oldest replica is the one that the API server is most likely to be connected to.
			oldest := slices.MinFunc(must(kube.Replicas(ctx)), func(a, b corev1.Pod) int {
				return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
			})
			check(cluster.KillContainer(&oldest, "controlplane"))
			for range 20 {
				admitted := must(kube.Admit(ctx, "default", pods.New("trial", pods.Work("main", ""), proxy(""))))
				if len(admitted.Spec.InitContainers) == 0 {
					missed++
				}
			}
			check(kube.CoreV1().Pods("lastcall").Delete(ctx, oldest.Name, metav1.DeleteOptions{}))
		})
		check(kube.Scale(ctx, 2))
	}
	for _, v := range []*variant{usual, oneKilled} {
		report("workload exit to Succeeded: "+v.name, v.times.mean(),
			fmt.Sprintf("s, mean of %d; longest %.2f", len(v.times), v.times.percentile(100)))
	}
	target("one killed: the longest, less the usual mean", oneKilled.times.percentile(100)-usual.times.mean(), "s", 1)
	report("pods admitted with no initd, right after a kill", float64(missed), fmt.Sprintf("of %d", 20*rounds))
}

func plainNamespace(ctx context.Context, kube *cluster.Cluster) string {
	return must(kube.Namespace(ctx, "bench", nil))
}

// endTogether starts a pod of each variant. Once all are running it has them exit at random moments
// within spread, and calls meanwhile.
func endTogether(ctx context.Context, kube *cluster.Cluster, namespace string, variants []*variant,
	random *rand.Rand, spread time.Duration, meanwhile func(),
) {
	var running, ended sync.WaitGroup
	var mu sync.Mutex
	for i, v := range variants {
		delay := time.Second + time.Duration(random.Int64N(int64(spread)))
		pod := pods.New(fmt.Sprint("pod-", i),
			append([]pods.Option{pods.Work("main", "-announce -stamp -until-released -for="+delay.String())}, v.options...)...)
		must(kube.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{}))
		named := metav1.ListOptions{FieldSelector: "metadata.name=" + pod.Name}
		running.Go(func() { awaitWork(ctx, kube, namespace, pod.Name) })
		ended.Go(func() {
			pod := must(kube.AwaitPod(ctx, namespace, named, succeeded))
			elapsed := time.Since(stampOf(pod, "main"))
			mu.Lock()
			defer mu.Unlock()
			v.times = append(v.times, elapsed)
		})
	}
	running.Wait()
	must(cluster.Run(nil, "kubectl", "-n", namespace, "annotate", "pods", "--all", "release=now", names.Enabled+"-"))
	meanwhile()
	ended.Wait()
	check(kube.CoreV1().Pods(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}

// awaitWork returns once a workload with -announce is past the hold.
func awaitWork(ctx context.Context, kube *cluster.Cluster, namespace, name string) {
	named := metav1.ListOptions{FieldSelector: "metadata.name=" + name}
	must(kube.AwaitPod(ctx, namespace, named, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }))
	check(cluster.Eventually(func() error {
		log, err := kube.CoreV1().Pods(namespace).GetLogs(name, &corev1.PodLogOptions{Container: "main"}).DoRaw(ctx)
		if !strings.Contains(string(log), pods.Working) {
			return cmp.Or(err, fmt.Errorf("%s is not at work", name))
		}
		return nil
	}))
}

// stampOf returns the time that a stand-in with -stamp left in its termination message.
func stampOf(pod *corev1.Pod, container string) time.Time {
	line, _, _ := strings.Cut(pods.Status(pod, container).State.Terminated.Message, "\n")
	return must(time.Parse(time.RFC3339Nano, line))
}

func succeeded(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded }
