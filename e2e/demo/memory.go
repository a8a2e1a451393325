package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// inMemory runs the real controlplane and initd as processes. It plays the API server and the kubelet.
type inMemory struct {
	programs  string
	api       *memoryAPI
	server    *httptest.Server
	processes []*exec.Cmd
	// running has a process for each container of pod.
	pod     *corev1.Pod
	running []*exec.Cmd
	exits   chan exit
	// log is the proxy's.
	log *bytes.Buffer
	// publicKeys is empty until Lastcall is installed.
	publicKeys string
}

type exit struct{ container, code int }

func newInMemory(programs string) *inMemory {
	fmt.Println("The real controlplane and initd, over real gRPC, on an in-memory API.")
	api := newMemoryAPI()
	return &inMemory{programs: programs, api: api, server: httptest.NewServer(api), exits: make(chan exit, 4)}
}

func (env *inMemory) program(name string) string { return filepath.Join(env.programs, name) }

func (env *inMemory) start(log io.Writer, command ...string) (*exec.Cmd, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = log
	cmd.Env = append(os.Environ(), "KUBE_FEATURE_WatchListClient=false") // memoryAPI cannot stream a list
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	env.processes = append(env.processes, cmd)
	return cmd, nil
}

func (env *inMemory) runJob(ctx context.Context, condition func(*corev1.Pod) bool) (_ *corev1.Pod, err error) {
	if env.pod, err = env.admit(); err != nil {
		return nil, err
	}
	env.running = nil
	for i, c := range env.pod.Spec.Containers {
		env.log = &bytes.Buffer{} // the proxy is the last
		cmd, err := env.start(env.log, slices.Concat(c.Command, c.Args)...)
		if err != nil {
			return nil, err
		}
		env.running = append(env.running, cmd)
		env.pod.Status.ContainerStatuses = append(env.pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, ContainerID: fmt.Sprintf("memory://%012d", cmd.Process.Pid),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		})
		go func() {
			_ = cmd.Wait()
			env.exits <- exit{i, cmd.ProcessState.ExitCode()}
		}()
	}
	return env.awaitJob(ctx, condition)
}

func (env *inMemory) awaitJob(ctx context.Context, condition func(*corev1.Pod) bool) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		if env.publicKeys != "" && !pods.Final(env.pod) {
			env.api.pod.Store(env.pod.DeepCopy())
			env.api.pods <- env.api.pod.Load()
		}
		if condition(env.pod) {
			return env.pod, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case patch := <-env.api.patches:
			env.signal(patch.Spec.EphemeralContainers[0])
		case e := <-env.exits:
			env.recordExit(e)
		}
	}
}

// signal does what the ephemeral container would, which cannot run without a container runtime.
func (env *inMemory) signal(added corev1.EphemeralContainer) {
	env.pod.Spec.EphemeralContainers = append(env.pod.Spec.EphemeralContainers, added)
	i := slices.IndexFunc(env.pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == added.TargetContainerName })
	_ = env.running[i].Process.Signal(syscall.SIGTERM) // it may have ended
}

func (env *inMemory) recordExit(e exit) {
	statuses := env.pod.Status.ContainerStatuses
	statuses[e.container].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(e.code)}}
	switch {
	case slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated == nil }):
	case slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated.ExitCode != 0 }):
		env.pod.Status.Phase = corev1.PodFailed
	default:
		env.pod.Status.Phase = corev1.PodSucceeded
	}
}

// admit puts initd before the proxy once Lastcall is installed, as a swapped image would.
func (env *inMemory) admit() (*corev1.Pod, error) {
	pod := pods.New(fmt.Sprint("backup-", len(env.processes)),
		pods.With(corev1.Container{Name: "main", Command: []string{env.program("standin"), "work", "-for=1s"}}),
		pods.With(corev1.Container{Name: pods.Istio.Proxy(), Command: []string{env.program("standin"), "agent"}}))
	pod.Namespace, pod.UID, pod.Status = "default", uuid.NewUUID(), corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"}
	if env.publicKeys == "" {
		// With this method the controlplane calls no port of this machine, in search of an initd.
		pod.Annotations[names.Method] = "replace"
		// The stand-in's agent serves no port either. The image is what shows that it exits 0.
		proxy := &pod.Spec.Containers[1]
		proxy.Image, proxy.Command, proxy.Args = "istio/proxyv2:standin", nil, proxy.Command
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

func (env *inMemory) install(ctx context.Context) (err error) {
	fmt.Println("   Start the controlplane, and put initd before the proxy's entrypoint in new pods.")
	kubeconfig := env.program("kubeconfig")
	if err := os.WriteFile(kubeconfig, cluster.Kubeconfig(env.server.URL), 0o600); err != nil {
		return err
	}
	if _, err := env.start(nil, env.program("controlplane"), "--kubeconfig", kubeconfig, "--health-address=127.0.0.1:0",
		"--replace-route=auto", "--replica-set=controlplane"); err != nil {
		return err
	}
	env.publicKeys, err = receive(ctx, env.api.publicKeys)
	return err
}

func (env *inMemory) proxyLog(context.Context, *corev1.Pod) (string, error) {
	return env.log.String(), nil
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

func (env *inMemory) close() {
	for _, cmd := range env.processes {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	}
	env.server.CloseClientConnections()
}
