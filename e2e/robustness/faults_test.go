//go:build e2e

package robustness

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

var clusterFaults = []struct {
	name   string
	inject func(context.Context, *rand.Rand) error
}{
	{"SIGKILL one replica", func(ctx context.Context, _ *rand.Rand) error { return killReplicas(ctx, 1) }},
	{"SIGKILL all replicas", func(ctx context.Context, _ *rand.Rand) error { return killReplicas(ctx, 100) }},
	{"SIGKILL the API server", func(context.Context, *rand.Rand) error { return restart("kube-apiserver") }},
	{KillKubelet, func(context.Context, *rand.Rand) error { return restart("kubelet") }},
	{"cut the watch", cutWatch},
	{"roll out a changed value", rollOut},
}

// injectFaults injects every fault once, in a shuffled order, and then again until ctx ends.
func injectFaults(ctx context.Context, t *testing.T, random *rand.Rand) (injected []Fault) {
	// The first round is quick, so that even a short run meets every fault.
	for pause := 3 * time.Second; ; pause = 30 * time.Second {
		for _, i := range random.Perm(len(clusterFaults)) {
			select {
			case <-ctx.Done():
				return injected
			case <-time.After(pause/3 + time.Duration(random.Int64N(int64(pause)))):
			}
			fault := clusterFaults[i]
			injected = append(injected, Fault{fault.name, time.Now()})
			if err := cluster.Eventually(func() error { return fault.inject(t.Context(), random) }); err != nil {
				t.Errorf("%s: %v", fault.name, err)
			}
		}
	}
}

func runningReplicas(ctx context.Context) ([]corev1.Pod, error) {
	replicas, err := kube.Replicas(ctx)
	replicas = slices.DeleteFunc(replicas, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pods.Status(&pod, "controlplane").State.Running == nil
	})
	if err == nil && len(replicas) == 0 {
		err = errors.New("no replica is running")
	}
	return replicas, err
}

// killReplicas also deletes the pods, or the kubelet's back-off would grow to minutes.
func killReplicas(ctx context.Context, most int) error {
	replicas, err := runningReplicas(ctx)
	if err != nil {
		return err
	}
	replicas = replicas[:min(most, len(replicas))]
	for i := range replicas {
		if err := cluster.KillContainer(&replicas[i], "controlplane"); err != nil {
			return err
		}
	}
	for _, replica := range replicas {
		persist(ctx, func() error { return kube.CoreV1().Pods("lastcall").Delete(ctx, replica.Name, metav1.DeleteOptions{}) })
	}
	return nil
}

func restart(program string) error {
	_, err := cluster.Run(nil, os.Getenv("E2E_NODE"), "restart", program)
	return err
}

// cutWatch parts the replicas from the API server for a while: by resets, or in silence.
func cutWatch(ctx context.Context, random *rand.Rand) error {
	replicas, err := runningReplicas(ctx)
	if err != nil {
		return err
	}
	action := []string{"REJECT --reject-with tcp-reset", "DROP"}[random.IntN(2)]
	if err := editRules("-I", action, replicas); err != nil {
		return err
	}
	time.Sleep(5 * time.Second)
	return editRules("-D", action, replicas)
}

func editRules(verb, action string, replicas []corev1.Pod) error {
	for _, replica := range replicas {
		iptables := "iptables"
		if strings.Contains(replica.Status.PodIP, ":") {
			iptables = "ip6tables"
		}
		command := fmt.Sprintf("%s -w %s INPUT -p tcp -s %s --dport 6443 -j %s", iptables, verb, replica.Status.PodIP, action)
		if _, err := cluster.Run(nil, strings.Fields(command)...); err != nil {
			return err
		}
	}
	return nil
}

// rollOut applies the chart with a changed value, which replaces every replica.
func rollOut(_ context.Context, random *rand.Rand) error {
	manifests, err := kube.Render(failurePolicyValue(), fmt.Sprintf("podAnnotations.release=r%d", random.Uint32()))
	if err != nil {
		return err
	}
	_, err = cluster.Run(manifests, "kubectl", "apply", "-f", "-")
	return err
}

// reuseAddresses makes the CNI plugin forget its place, so that a new pod gets the lowest free address.
func reuseAddresses(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		_ = os.Remove("/var/lib/cni/networks/pods/last_reserved_ip.0")
	}
}
