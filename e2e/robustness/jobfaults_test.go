//go:build e2e

package robustness

import (
	"context"
	"io"
	"net"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// injectFault does what the pod's spec cannot. A pod that has ended by then is left as it is.
func (r *run) injectFault(ctx context.Context, j job) {
	switch j.Fault {
	case DeleteInHold:
		held := func(v podVersion) bool { return runs(v.pod, j.mesh.Proxy()) }
		if version, started := r.await(ctx, j, held); started {
			deleteAndKeep(ctx, version.pod)
		}
	case DeleteAtWork, DeleteThrottled, KillSidecar, CrashSidecar, KillSandbox:
		if pod := r.awaitWork(ctx, j); pod != nil {
			r.interruptWork(ctx, j, pod)
		}
	}
}

func (r *run) interruptWork(ctx context.Context, j job, pod *corev1.Pod) {
	switch j.Fault {
	case DeleteAtWork, DeleteThrottled:
		deleteAndKeep(ctx, pod)
	case KillSidecar:
		release(ctx, pod)
		// This races with the workload's end: the proxy dies just before it, or just after.
		_ = cluster.KillContainer(pod, j.mesh.Proxy())
	case CrashSidecar:
		if err := crashProxy(pod, j.mesh); err != nil {
			r.Errorf("%s: %v", j.Name, err)
		}
		release(ctx, pod)
	case KillSandbox:
		if err := cluster.KillSandbox(pod); err != nil {
			r.Errorf("%s: %v", j.Name, err)
		}
		if j.OnFailure {
			r.await(ctx, j, func(v podVersion) bool { return pods.Status(v.pod, "main").RestartCount > 0 })
			release(ctx, pod)
		}
	}
}

// deleteAndKeep adds a finalizer, so that the pod's end is recorded even if our watch is down at that moment.
func deleteAndKeep(ctx context.Context, pod *corev1.Pod) {
	patch(ctx, pod, types.StrategicMergePatchType, `{"metadata": {"finalizers": ["e2e.test/keep"]}}`)
	persist(ctx, func() error { return kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}) })
}

// crashProxy has the stand-in exit 7. The pod's workload is waiting to be released, so the address is still its own.
func crashProxy(pod *corev1.Pod, mesh pods.Mesh) error {
	admin, err := url.Parse(mesh.Admin())
	if err != nil {
		return err
	}
	connection, err := net.DialTimeout("tcp", net.JoinHostPort(pod.Status.PodIP, admin.Port()), cluster.Timeout)
	if err != nil {
		return err
	}
	defer connection.Close()
	if _, err := io.WriteString(connection, "GET /crash/7 HTTP/1.0\r\n\r\n"); err != nil {
		return err
	}
	_, _ = io.ReadAll(connection) // which returns when the proxy dies
	return nil
}
