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

// inMemory runs the real controlplane and initd as processes. It plays the API server and the kubelet.
type inMemory struct {
	programs  string
	api       *memoryAPI
	server    *httptest.Server
	processes []*exec.Cmd
	pod       *corev1.Pod
	// publicKeys is empty until Lastcall is installed.
	publicKeys string
}

func newInMemory(programs string) *inMemory {
	fmt.Println("The real controlplane and initd, over real gRPC, on an in-memory API.")
	api := newMemoryAPI()
	return &inMemory{programs: programs, api: api, server: httptest.NewServer(api)}
}

func (env *inMemory) program(name string) string { return filepath.Join(env.programs, name) }

func (env *inMemory) start(command ...string) (*exec.Cmd, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "KUBE_FEATURE_WatchListClient=false") // memoryAPI cannot stream a list
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	env.processes = append(env.processes, cmd)
	return cmd, nil
}

func (env *inMemory) runJob(ctx context.Context, condition func(*corev1.Pod) bool) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	pod, err := env.admit()
	if err != nil {
		return nil, err
	}
	type exit struct{ container, code int }
	exits := make(chan exit, len(pod.Spec.Containers))
	for i, c := range pod.Spec.Containers {
		cmd, err := env.start(c.Command...)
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
			pod.Status.ContainerStatuses[e.container].State = corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(e.code)},
			}
			if e.code != 0 {
				finalPhase = corev1.PodFailed
			}
			running--
			if running == 0 {
				pod.Status.Phase = finalPhase
			}
		}
		if env.publicKeys != "" {
			env.api.pods <- pod.DeepCopy()
		}
	}
	env.pod = pod
	return pod, nil
}

// admit puts initd before the proxy once Lastcall is installed, as a swapped image would.
func (env *inMemory) admit() (*corev1.Pod, error) {
	pod := pods.New("backup",
		pods.With(corev1.Container{Name: "main", Command: []string{env.program("standin"), "work", "-for=1s"}}),
		pods.With(corev1.Container{Name: pods.Istio.Proxy(), Command: []string{env.program("standin"), "agent"}}))
	pod.Namespace, pod.UID, pod.Status = "default", uuid.NewUUID(), corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"}
	if env.publicKeys == "" {
		return pod, nil
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	proxy := &pod.Spec.Containers[1]
	proxy.Command = append([]string{
		env.program("initd"), "--host=127.0.0.1", "--port=" + strconv.Itoa(free.Addr().(*net.TCPAddr).Port), "--trust-loopback=false",
		"--pod-uid=" + string(pod.UID), "--container=" + proxy.Name, "--public-keys=" + env.publicKeys, "--",
	}, proxy.Command...)
	return pod, free.Close()
}

func (env *inMemory) removeJob(context.Context) (*corev1.Pod, error) {
	env.stopProcesses()
	return env.pod, nil
}

func (env *inMemory) install(ctx context.Context) (err error) {
	fmt.Println("   Start the controlplane, and put initd before the proxy's entrypoint.")
	kubeconfig := env.program("kubeconfig")
	if err := os.WriteFile(kubeconfig, cluster.Kubeconfig(env.server.URL), 0o600); err != nil {
		return err
	}
	if _, err := env.start(env.program("controlplane"), "--kubeconfig", kubeconfig, "--health-address=127.0.0.1:0"); err != nil {
		return err
	}
	env.publicKeys, err = receive(ctx, env.api.publicKeys)
	return err
}

func (env *inMemory) event(ctx context.Context) (string, error) { return receive(ctx, env.api.events) }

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

func (env *inMemory) stopProcesses() {
	for _, cmd := range env.processes {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	}
}

func (env *inMemory) close() {
	env.stopProcesses()
	env.server.CloseClientConnections()
}
