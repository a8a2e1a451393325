//go:build e2e

package robustness

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

var (
	jobCount = flag.Int("jobs", 40, "how many Jobs to run")
	seed     = flag.Uint64("seed", 1, "decides the Jobs and the order of the faults, though not how they interleave")
	kube     *cluster.Cluster
)

// Under Ignore, a pod that is created while every replica is down gets no initd, by design.
const failClosed = "webhook.failurePolicy=Fail"

func TestMain(m *testing.M) {
	if os.Getenv("E2E_NODE") == "" {
		log.Fatal("these tests break their cluster, so they need the one that `make robustness` starts")
	}
	var err error
	kube, err = cluster.Connect()
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	if err := cmp.Or(kube.LoadImages(), kube.InstallMesh(ctx), kube.Install(ctx, failClosed), kube.Swap(pods.Istio)); err != nil {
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

// The checker must be able to fail. This controller takes any exit for the end, retries or not.
func TestAWrongVerdictIsCaught(t *testing.T) {
	source, dir := cluster.Path("controlplane/internal/policy/verdict.go"), t.TempDir()
	right, err := os.ReadFile(source)
	must(t, err)
	wrong := strings.Replace(string(right), "!c.Ended() || pod.RestartingAll", "pod.RestartingAll", 1)
	if wrong == string(right) {
		t.Fatal("the line to break is gone from verdict.go")
	}
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {source: filepath.Join(dir, "verdict.go")}})
	must(t, cmp.Or(os.WriteFile(filepath.Join(dir, "verdict.go"), []byte(wrong), 0o600),
		os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600)))
	_, err = cluster.Run(nil, "go", "build", "-ldflags=-s -w", "-overlay", filepath.Join(dir, "overlay.json"), "-o", dir,
		cluster.Path("controlplane"))
	must(t, err)
	faulty := exec.Command(filepath.Join(dir, "controlplane"), "--kubeconfig", os.Getenv("KUBECONFIG"), "--health-address=127.0.0.1:0")
	must(t, faulty.Start())
	defer cluster.Kill(faulty)

	r := newRun(t)
	retried := job{Plan: Plan{Name: "retried", OnFailure: true}, mesh: pods.Istio, work: "-first-run=fail -failures=2"}
	r.giveUpOn = retried.stoppedEarly
	r.play([]job{retried})
	if findings := Check([]Plan{retried.Plan}, r.history()); len(findings.EarlyStops) != 1 {
		t.Errorf("the checker saw no early stop: %+v", findings)
	}
}

func TestJobsUnderFaults(t *testing.T) {
	jobs := drawJobs(rand.New(rand.NewPCG(*seed, 0)), *jobCount)
	r, start := newRun(t), time.Now()
	ctx, stopFaults := context.WithCancel(t.Context())
	var group sync.WaitGroup
	var injected map[string]int
	group.Go(func() { injected = injectFaults(ctx, t, rand.New(rand.NewPCG(*seed, 1))) })
	group.Go(func() { reuseAddresses(ctx) })
	r.play(jobs)
	stopFaults()
	group.Wait()

	var plans []Plan
	for _, j := range jobs {
		plans = append(plans, j.Plan)
		if j.fault != "" {
			injected[j.fault]++
		}
	}
	history := r.history()
	injected["pods on a reused IP"] = countReuses(history)
	findings := Check(plans, history)
	t.Logf("seed %d: %d Jobs in %s, %d observations", *seed, len(jobs), time.Since(start).Round(time.Second), len(history))
	t.Logf("faults: %v", injected)
	t.Logf("%d early stops, %d stuck pods, %d wrong phases; %d Jobs lost a container to a restart of the kubelet",
		len(findings.EarlyStops), len(findings.Stuck), len(findings.WrongPhases), len(findings.NeverStarted))
	if len(findings.EarlyStops)+len(findings.Stuck)+len(findings.WrongPhases) > 0 {
		t.Errorf("%+v", findings)
	}
	for _, fault := range clusterFaults {
		if injected[fault.name] == 0 {
			t.Errorf("the run ended before %q; give it more Jobs", fault.name)
		}
	}
	encoded, _ := json.Marshal(history)
	must(t, os.WriteFile(cluster.Path("dist/history.json"), encoded, 0o600))
}

func countReuses(history []Observation) (reuses int) {
	counted, used := map[string]bool{}, map[string]bool{}
	for _, o := range history {
		if o.IP == "" || counted[o.UID] {
			continue
		}
		if used[o.IP] {
			reuses++
		}
		counted[o.UID], used[o.IP] = true, true
	}
	return reuses
}
