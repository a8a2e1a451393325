package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
)

func measureMemory(ctx context.Context, kube *cluster.Cluster) {
	prepareAPIServer(ctx, kube)
	peakOnAPIServer := func(what string) float64 {
		return peakRSS(what, os.Getenv("KUBECONFIG"), func() { time.Sleep(2 * time.Second) })
	}

	peakOnAPIServer("no pods")
	sample := createJobPods(ctx, kube, 0, 2000)[0]
	measureWebhook(ctx, kube, sample)
	peakOnAPIServer("2,000 Job pods")
	inParallel(18_000, func(i int) {
		pod := istioShaped(fmt.Sprint("server-", i))
		pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
		must(kube.CoreV1().Pods("default").Create(ctx, pod, metav1.CreateOptions{}))
	})
	peakOnAPIServer("2,000 Job pods, 18,000 others")
	createJobPods(ctx, kube, 2000, 18_000)
	target("20,000 Job pods", peakOnAPIServer("20,000 Job pods, 18,000 others"), "MiB", 64)
}

// measureMockMemory also measures 20,000 pods, so that the mock can be compared with the real API server.
func measureMockMemory(ctx context.Context, kube *cluster.Cluster) {
	prepareAPIServer(ctx, kube)
	sample := createJobPods(ctx, kube, 0, 1)[0]
	for _, size := range []struct {
		pods     int
		limitMiB float64
	}{{20_000, 64}, {100_000, 160}} {
		mock := newMockPods(kube.Config, sample, size.pods)
		what := fmt.Sprint(size.pods, " Job pods, listed twice")
		target(what, peakRSS(what, serveOnLoopback(kube, mock), mock.listAgain), "MiB", size.limitMiB)
	}
}

// peakRSS starts a replica, calls onceReady, and scrapes its metrics. It does that with a streamed list and with
// a paged one, which older clusters need, and returns the higher peak.
func peakRSS(what, kubeconfig string, onceReady func()) (mib float64) {
	for _, streaming := range []bool{false, true} {
		start := time.Now()
		pid, stop := startControlplane(kubeconfig, fmt.Sprint("KUBE_FEATURE_WatchListClient=", streaming))
		ready := time.Since(start).Seconds()
		onceReady()
		check(must(http.Get("http://127.0.0.1:8080/metrics")).Body.Close()) //nolint:bodyclose // it is closed here
		resident := mebibytes(pid, "VmHWM")
		stop()
		report(fmt.Sprintf("peak RSS: %s (streaming %v)", what, streaming), resident, fmt.Sprintf("MiB, ready in %.1f s", ready))
		mib = max(mib, resident)
	}
	return mib
}

// measureWebhook times whole round trips over one TLS connection, as the API server makes them.
func measureWebhook(ctx context.Context, kube *cluster.Cluster, pod *corev1.Pod) {
	_, stop := startControlplane(os.Getenv("KUBECONFIG"))
	defer stop()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(kube.CoreV1().Secrets("lastcall").Get(ctx, "lastcall-keys", metav1.GetOptions{})).Data["webhook.pem"])
	client := &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "controlplane.lastcall.svc"}},
	}
	review := fmt.Appendf(nil, `{"request": {"kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": %q, "object": %s}}`,
		pod.Namespace, must(json.Marshal(pod)))
	var times samples
	for range 5000 {
		start := time.Now()
		response, err := client.Post("https://127.0.0.1:8443/inject", "application/json", bytes.NewReader(review))
		check(err)
		answer := must(io.ReadAll(response.Body))
		check(response.Body.Close())
		times = append(times, time.Since(start))
		if !bytes.Contains(answer, []byte("JSONPatch")) {
			panic("the webhook answered " + string(answer))
		}
	}
	report(fmt.Sprintf("webhook, a pod of %.1f KiB: median", float64(len(review))/1024), 1000*times.percentile(50), "ms")
	target("webhook: p99", 1000*times.percentile(99), "ms", 5)
}
