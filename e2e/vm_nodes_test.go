//go:build e2e && vm

package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// The nodes' names, and the cable between them.
const (
	firstNode, vmNode = "node", "vm"
	tap               = "vm0"
)

func (r route) on(node string) route {
	r.options = append(slices.Clone(r.options), func(pod *corev1.Pod) {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	})
	return r
}

func TestVMAsASecondNode(t *testing.T) {
	install(t)
	join(t)
	t.Run("both replicas are on the other node", func(t *testing.T) {
		basicEndings(t, injectedIstio.on(vmNode).scenario)
		memoryLimits(t)
		neededRoom(t)
	})
	t.Run("the replicas spread over the nodes", func(t *testing.T) {
		must(t, kube.Scale(t.Context(), 0))
		must(t, kube.Scale(t.Context(), 2))
		must(t, kube.AwaitLastcall(t.Context(), true))
		replicasAreOn(t, firstNode, vmNode)
	})
	t.Run("the node is cut off and comes back", cutOff)
	t.Run("it is drained", drain)
}

// join returns once the guest is a ready node, with every image that has been loaded.
func join(t *testing.T) {
	const address = "10.244.255.254"
	run(t, "ip", "tuntap", "add", tap, "mode", "tap")
	run(t, "ip", "link", "set", tap, "master", "cni0", "up")
	run(t, "ip", "route", "add", "10.245.0.0/16", "via", address)
	archives, err := filepath.Glob(kube.Archive("*"))
	must(t, err)
	cmd := guest(t, "amd64", append([]string{
		"env", "K8S_BIN=" + os.Getenv("K8S_BIN"), "e2e/vm/join.sh", os.Getenv("KUBECONFIG"), address, cluster.Path("dist/lastcall.tar"),
	}, archives...)...)
	var console bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "TAP="+tap), &console, &console
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // the test's end has ended it
		t.Log(&console)
		run(t, "kubectl", "delete", "node", vmNode, "--ignore-not-found")
	})
	run(t, "kubectl", "wait", "node", vmNode, "--for=create", "--timeout=8m")
	nodeIsReady(t, "True")
}

func nodeIsReady(t *testing.T, status string) {
	t.Helper()
	run(t, "kubectl", "wait", "node", vmNode, "--for=condition=Ready="+status, "--timeout", cluster.Timeout.String())
}

func replicasAreOn(t *testing.T, want ...string) {
	t.Helper()
	replicas, err := kube.Replicas(t.Context())
	must(t, err)
	var nodes []string
	for _, replica := range replicas {
		nodes = append(nodes, replica.Spec.NodeName)
	}
	if slices.Sort(nodes); !slices.Equal(nodes, want) {
		t.Errorf("the replicas are on %q, want %q", nodes, want)
	}
}

func cutOff(t *testing.T) {
	far, near := injectedIstio.on(vmNode).newScenario(t), injectedIstio.on(firstNode).newScenario(t)
	far.job("due", far.work("main", ""), pods.Annotate(names.Linger, "1h"))
	far.job("job", far.work("main", "-announce -until-released"))
	due, working := far.exited("due", "main"), far.working()
	far.job("unseen", far.work("main", "-for=30s"))
	far.running("unseen")

	run(t, "ip", "link", "set", tap, "down")
	far.kubectl("annotate", "pod", due.Name, "--overwrite", names.Linger+"=0s")
	// Its admission may be sent to the replica that is cut off, and then nothing holds it.
	near.job("job", near.work("main", "-await-proxy"))
	near.succeeds("job")
	nodeIsReady(t, "Unknown")
	run(t, "ip", "link", "set", tap, "up")
	nodeIsReady(t, "True")

	far.succeeds("due")
	far.succeeds("unseen")
	far.stillRuns(working, "istio-proxy")
	far.release("job")
	far.succeeds("job")
}

func drain(t *testing.T) {
	s := injectedIstio.on(vmNode).newScenario(t)
	s.job("job", s.work("main", checkpoints))
	s.cutShortBy(func(*scenario, *corev1.Pod) {
		// The scenario keeps its pod, in order to read how it ended.
		run(t, "kubectl", "drain", vmNode, "--delete-emptydir-data", "--force", "--skip-wait-for-delete-timeout=1")
	})
	must(t, kube.Scale(t.Context(), 2))
	replicasAreOn(t, firstNode, firstNode)
	next := injectedIstio.newScenario(t)
	next.job("job", next.work("main", ""))
	next.wasCalled(next.succeeds("job"), "istio-proxy")
}
