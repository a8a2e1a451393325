package main

import (
	"context"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// memoryWorld runs the real controlplane and initd as processes. It plays the API server and the kubelet.
type memoryWorld struct {
	programs  string
	api       *memoryAPI
	server    *httptest.Server
	processes []*exec.Cmd
	pod       *corev1.Pod
	// publicKeys is empty until Lastcall is installed.
	publicKeys string
}

func newMemoryWorld(programs string) *memoryWorld {
	fmt.Println("The real controlplane and initd, over real gRPC, on an in-memory API.")
	api := newMemoryAPI()
	return &memoryWorld{programs: programs, api: api, server: httptest.NewServer(api)}
}

func (w *memoryWorld) program(name string) string { return filepath.Join(w.programs, name) }

func (w *memoryWorld) start(command ...string) (*exec.Cmd, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "KUBE_FEATURE_WatchListClient=false") // memoryAPI cannot stream a list
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	w.processes = append(w.processes, cmd)
	return cmd, nil
}

func (w *memoryWorld) runJob(ctx context.Context, condition func(*corev1.Pod) bool) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	pod, err := w.admit()
	if err != nil {
		return nil, err
	}
	type exit struct{ container, code int }
	exits := make(chan exit, len(pod.Spec.Containers))
	for i, c := range pod.Spec.Containers {
		cmd, err := w.start(c.Command...)
		if err != nil {
			return nil, err
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
			corev1.ContainerStatus{Name: c.Name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}})
		go func() {
			_ = cmd.Wait()
			exits <- exit{i, cmd.ProcessState.ExitCode()}
		}()
	}

	finalPhase := corev1.PodSucceeded
	for running := len(pod.Spec.Containers); !condition(pod); {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case e := <-exits:
			pod.Status.ContainerStatuses[e.container].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(e.code)}}
			if e.code != 0 {
				finalPhase = corev1.PodFailed
			}
			if running--; running == 0 {
				pod.Status.Phase = finalPhase
			}
		}
		if w.publicKeys != "" {
			w.api.pods <- pod.DeepCopy()
		}
	}
	w.pod = pod
	return pod, nil
}

// admit puts initd before the proxy once Lastcall is installed, as a swapped image would.
func (w *memoryWorld) admit() (*corev1.Pod, error) {
	pod := pods.New("backup",
		pods.With(corev1.Container{Name: "main", Command: []string{w.program("standin"), "work", "-for=1s"}}),
		pods.With(corev1.Container{Name: pods.Istio.Proxy(), Command: []string{w.program("standin"), "agent"}}))
	pod.Namespace, pod.UID, pod.Status = "default", uuid.NewUUID(), corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"}
	if w.publicKeys == "" {
		return pod, nil
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	proxy := &pod.Spec.Containers[1]
	proxy.Command = append([]string{
		w.program("initd"), "--host=127.0.0.1", "--port=" + strconv.Itoa(free.Addr().(*net.TCPAddr).Port), "--trust-loopback=false",
		"--pod-uid=" + string(pod.UID), "--container=" + proxy.Name, "--public-keys=" + w.publicKeys, "--",
	}, proxy.Command...)
	return pod, free.Close()
}

func (w *memoryWorld) removeJob(context.Context) (*corev1.Pod, error) {
	w.stopProcesses()
	return w.pod, nil
}

func (w *memoryWorld) install(ctx context.Context) (err error) {
	fmt.Println("   Start the controlplane, and put initd before the proxy's entrypoint.")
	kubeconfig := w.program("kubeconfig")
	if err := os.WriteFile(kubeconfig, cluster.Kubeconfig(w.server.URL), 0o600); err != nil {
		return err
	}
	if _, err := w.start(w.program("controlplane"), "--kubeconfig", kubeconfig, "--health-address=127.0.0.1:0"); err != nil {
		return err
	}
	w.publicKeys, err = receive(ctx, w.api.publicKeys)
	return err
}

func (w *memoryWorld) event(ctx context.Context) (string, error) { return receive(ctx, w.api.events) }

func receive(ctx context.Context, from <-chan string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	select {
	case text := <-from:
		return text, nil
	case <-ctx.Done():
		return "", fmt.Errorf("waiting for the controlplane: %w", ctx.Err())
	}
}

func (w *memoryWorld) stopProcesses() {
	for _, cmd := range w.processes {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	}
}

func (w *memoryWorld) close() {
	w.stopProcesses()
	w.server.CloseClientConnections()
}
