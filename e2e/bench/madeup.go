package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// The pods of this file exist only in the API server. Their addresses are all loopback ones, inside
// the API server's private network namespace.

// istioShaped is about as large as a pod that Istio has injected.
func istioShaped(name string) *corev1.Pod {
	pod := pods.New(name, pods.Work("main", "-for=1h"), pods.Istio.Inject,
		pods.Annotate("sidecar.istio.io/status", strings.Repeat("x", 300)))
	pod.Labels = map[string]string{"app": "bench", "security.istio.io/tlsMode": "istio", "service.istio.io/canonical-name": "bench"}
	proxy := &pod.Spec.Containers[1]
	proxy.Resources.Limits = corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("1Gi")}
	for i := range 20 {
		proxy.Env = append(proxy.Env, corev1.EnvVar{Name: fmt.Sprint("ISTIO_META_SETTING_", i), Value: strings.Repeat("x", 40)})
	}
	for i := range 7 {
		volume := fmt.Sprint("workload-volume-", i)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume})
		proxy.VolumeMounts = append(proxy.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: "/var/run/secrets/" + volume})
	}
	return pod
}

// address is in 127.9.0.0/16 for every tenth pod, and in 127.1.0.0/16 for the rest.
func address(i int) string {
	if i%10 == 9 {
		return fmt.Sprintf("127.9.%d.%d", i/250, 1+i%250)
	}
	return fmt.Sprintf("127.1.%d.%d", i/250, 1+i%250)
}

func inParallel(count int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { do(i); return nil })
	}
	_ = group.Wait()
}

// createJobPods returns running pods, numbered from first.
func createJobPods(ctx context.Context, kube *cluster.Cluster, first, count int) []*corev1.Pod {
	created := make([]*corev1.Pod, count)
	inParallel(count, func(i int) {
		pod := must(kube.CoreV1().Pods("default").Create(ctx, istioShaped(fmt.Sprint("job-", first+i)), metav1.CreateOptions{}))
		pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, address(first+i)
		for _, c := range pod.Spec.Containers {
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
				Name: c.Name, Image: c.Image, Ready: true, ContainerID: fmt.Sprintf("containerd://%064d", first+i),
				State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
			})
		}
		created[i] = must(kube.CoreV1().Pods("default").UpdateStatus(ctx, pod, metav1.UpdateOptions{}))
	})
	return created
}

func endWorkload(ctx context.Context, kube *cluster.Cluster, pod *corev1.Pod) {
	pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.Now()}}
	must(kube.CoreV1().Pods("default").UpdateStatus(ctx, pod, metav1.UpdateOptions{}))
}

func prepareAPIServer(ctx context.Context, kube *cluster.Cluster) {
	must(cluster.Run(nil, "kubectl", "create", "namespace", "lastcall"))
	check(kube.ServiceAccount(ctx, "default"))
}

// serveOnLoopback returns the path of a kubeconfig for that API.
func serveOnLoopback(kube *cluster.Cluster, api http.Handler) string {
	path := filepath.Join(kube.Scratch, "kubeconfig")
	check(os.WriteFile(path, cluster.Kubeconfig(httptest.NewServer(api).URL), 0o600))
	return path
}

// startControlplane runs a replica as the chart configures it, and returns once it has listed the pods.
func startControlplane(kubeconfig string, variables ...string) (pid int, stop func()) {
	cmd := exec.Command(cluster.Program("controlplane"), "--kubeconfig", kubeconfig, "--annotation-route",
		"--replace-route=auto", "--exit-image=lastcall:exit", "--inject-image=lastcall", "--shutdown-delay=0s")
	cmd.Env = append(os.Environ(), variables...)
	check(cmd.Start())
	for deadline := time.Now().Add(cluster.Timeout); ; time.Sleep(100 * time.Millisecond) {
		if strings.Contains(fetch("/metrics"), "\nlastcall_pods_listed 1\n") && fetch("/readyz") == "" {
			break
		}
		if time.Now().After(deadline) {
			panic("the controlplane did not become ready")
		}
	}
	return cmd.Process.Pid, func() { cluster.Kill(cmd) }
}

// fetch returns one of the replica's pages, or why there is none.
func fetch(page string) string {
	response, err := http.Get("http://127.0.0.1:8080" + page)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}
