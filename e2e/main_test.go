//go:build e2e

// Package e2e holds the scenarios. Each is a pod, what happens to it, and how it must end.
// They install and remove Lastcall, so give them a cluster that has no other use.
package e2e

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/lastcall/lastcall/e2e/cluster"
)

var kube *cluster.Cluster

func TestMain(m *testing.M) {
	var err error
	kube, err = cluster.Connect()
	if err != nil {
		log.Fatal(err)
	}
	if err := kube.LoadImages(); err != nil {
		log.Fatal(err)
	}
	if err := kube.LoadGrpcurl(); err != nil {
		log.Fatal(err)
	}
	if err := kube.InstallMesh(context.Background()); err != nil {
		log.Fatal(err)
	}
	defer kube.Close()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// install applies the shipped manifests or, given values, the chart's.
func install(t *testing.T, values ...string) {
	t.Helper()
	must(t, kube.Install(t.Context(), values...))
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := cluster.Run(nil, "kubectl", "-n", "lastcall", "logs", "-l", "app.kubernetes.io/name=lastcall", "-c",
				"controlplane", "--tail", "15")
			t.Log("the controlplane's log:\n" + logs)
		}
	})
}

func run(t *testing.T, command ...string) string {
	t.Helper()
	out, err := cluster.Run(nil, command...)
	must(t, err)
	return out
}

func eventually(t *testing.T, attempt func() error) {
	t.Helper()
	must(t, cluster.Eventually(attempt))
}

// needs skips a scenario whose subject the cluster does not have.
func needs(t *testing.T, minor int, feature string) {
	t.Helper()
	if kube.Minor < minor {
		skip(t, fmt.Sprintf("Kubernetes 1.%d has no %s", kube.Minor, feature))
	}
}

// needsOurNode skips a scenario that kills a part of the node, or serves it images.
func needsOurNode(t *testing.T) {
	t.Helper()
	if os.Getenv("E2E_NODE") == "" {
		skip(t, "it needs the node of node.sh")
	}
}

// skip fails the scenario where nobody would see that it was skipped, as in CI.
func skip(t *testing.T, reason string) {
	t.Helper()
	if !testing.Verbose() {
		t.Fatal("it cannot run: " + reason)
	}
	t.Skip(reason)
}
