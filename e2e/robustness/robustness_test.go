//go:build e2e

package robustness

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

var (
	jobCount      = flag.Int("jobs", 40, "how many Jobs to run")
	seed          = flag.Uint64("seed", 1, "decides the Jobs and the order of the faults, though not how they interleave")
	failurePolicy = flag.String("failure-policy", "Ignore", "the webhook's: Fail or Ignore")
	kube          *cluster.Cluster
)

// oldRelease is the one that differs most from today.
var oldRelease = cluster.Releases()[0]

func failurePolicyValue() string { return "webhook.failurePolicy=" + *failurePolicy }

func TestMain(m *testing.M) {
	if os.Getenv("E2E_NODE") == "" {
		log.Fatal("these tests break their cluster, so they need the one that `make robustness` starts")
	}
	flag.Parse()
	if err := prepareCluster(context.Background()); err != nil {
		log.Fatal(err)
	}
	defer kube.Close()
	m.Run()
}

func prepareCluster(ctx context.Context) (err error) {
	kube, err = cluster.Connect()
	if err != nil {
		return err
	}
	if err := kube.LoadImages(); err != nil {
		return err
	}
	if err := kube.InstallMesh(ctx); err != nil {
		return err
	}
	if err := kube.Install(ctx, failurePolicyValue()); err != nil {
		return err
	}
	return kube.Swap(pods.Istio)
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
	must(t, os.WriteFile(filepath.Join(dir, "verdict.go"), []byte(wrong), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	_, err = cluster.Run(nil, "go", "build", "-ldflags=-s -w", "-overlay", filepath.Join(dir, "overlay.json"), "-o", dir,
		cluster.Path("controlplane"))
	must(t, err)
	faulty := exec.Command(filepath.Join(dir, "controlplane"), "--kubeconfig", os.Getenv("KUBECONFIG"), "--health-address=127.0.0.1:0")
	must(t, faulty.Start())
	defer cluster.Kill(faulty)

	r := newRun(t)
	retried := job{Plan: Plan{Name: "retried", OnFailure: true}, mesh: pods.Istio, work: "-first-run=fail -failures=2"}
	findingsOf := func(observations ...Observation) Findings {
		return Check(History{Plans: []Plan{retried.Plan}, Observations: observations})
	}
	r.giveUpOn = func(o Observation) bool { return len(findingsOf(o).EarlyStops) > 0 }
	r.runOne(retried)
	if findings := findingsOf(r.all()...); len(findings.EarlyStops) != 1 {
		t.Errorf("the checker saw no early stop: %+v", findings)
	}
}

func TestJobsUnderFaults(t *testing.T) {
	t.Logf("SEED=%d FAILURE_POLICY=%s", *seed, *failurePolicy)
	fromRelease, later := drawJobs(rand.New(rand.NewPCG(*seed, 0)), *jobCount)
	r, start := newRun(t), time.Now()
	var history History
	for _, j := range slices.Concat(fromRelease, later) {
		history.Plans = append(history.Plans, j.Plan)
	}

	var oldJobs, faults sync.WaitGroup
	r.upgradeUnder(fromRelease, &oldJobs)
	ctx, stopFaults := context.WithCancel(t.Context())
	faults.Go(func() { history.Faults = injectFaults(ctx, t, rand.New(rand.NewPCG(*seed, 1))) })
	faults.Go(func() { reuseAddresses(ctx) })
	r.runAll(later)
	oldJobs.Wait()
	stopFaults()
	faults.Wait()
	r.awaitLate()

	history.Observations, history.Refused, history.Logs = r.all(), r.refusals(), r.logs
	encoded, _ := json.Marshal(history)
	must(t, os.WriteFile(cluster.Path("dist/history.json"), encoded, 0o600))
	t.Logf("%d Jobs in %s, %d of them started under the first release",
		len(history.Plans), time.Since(start).Round(time.Second), len(fromRelease))
	reportMix(t, history)
	t.Logf("%d pods with native sidecars took longer than %s", len(r.late), jobTimeout)
	reportFindings(t, Check(history))
}

// upgradeUnder starts those Jobs under the first release, and returns once today's replicas have replaced the release's.
func (r *run) upgradeUnder(jobs []job, running *sync.WaitGroup) {
	manifests, err := kube.RenderRelease(oldRelease, failurePolicyValue())
	must(r.T, err)
	must(r.T, kube.InstallRelease(r.Context(), oldRelease, manifests))
	r.atWork.Add(len(jobs))
	for _, j := range jobs {
		running.Go(func() { r.runOne(j) })
	}
	r.atWork.Wait()
	for _, j := range jobs {
		if version, _ := r.latestOf(j.Name); version.pod == nil || !usesRelease(version.pod) {
			r.Errorf("%s does not run the release's initd", j.Name)
		}
	}
	close(r.upgrading)
	must(r.T, kube.Upgrade(r.Context(), failurePolicyValue()))
}

func usesRelease(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return c.Image == oldRelease.Image() || c.Image == oldRelease.SwappedImage()
	})
}

func reportMix(t *testing.T, history History) {
	counts := map[string]int{"a pod on a reused IP": countReuses(history.Observations)}
	for _, fault := range history.Faults {
		counts[fault.Name]++
	}
	firstPods := history.firstPods()
	for _, plan := range history.Plans {
		versions := firstPods[plan.Name]
		for what, holds := range map[string]bool{
			string(plan.Fault):   plan.Fault != "",
			string(plan.Trait):   plan.Trait != "",
			"a twin":             plan.HasTwin,
			"the fast path":      plan.FastPath,
			"a swapped image":    plan.Swapped,
			"the exit image":     slices.ContainsFunc(versions, Observation.replaced),
			"a signal":           slices.ContainsFunc(versions, Observation.signalled),
			"the method replace": plan.Replace,
			"the native method":  len(versions) > 0 && len(versions[0].with(NativeSidecar)) > 0,
		} {
			if holds {
				counts[what]++
			}
		}
	}
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%5d %s", counts[what], what)
	}
	for _, fault := range clusterFaults {
		if counts[fault.name] == 0 {
			t.Errorf("the run ended before %q; give it more Jobs", fault.name)
		}
	}
}

func reportFindings(t *testing.T, f Findings) {
	t.Logf("%d early stops, %d stuck pods, %d wrong phases, %d pods whose trait was harmed",
		len(f.EarlyStops), len(f.Stuck), len(f.WrongPhases), len(f.Harmed))
	t.Logf("%d Jobs did worse than their twin, of %d whose twin worked; %d logs were compared",
		len(f.WorseThanTwin), f.TwinsThatWorked, f.LogsCompared)
	t.Logf("%d Jobs lost a container of their own to a killed kubelet, and %d lost ours: %q %q",
		len(f.LostOwnStart), len(f.LostInstallerStart), f.LostOwnStart, f.LostInstallerStart)
	t.Logf("%d Jobs kept a sidecar's own exit code, because the kubelet was killed as it stopped it: %q", len(f.LostStop), f.LostStop)
	t.Logf("%d deleted pods lost their exit codes to a killed kubelet: %q", len(f.LostStatus), f.LostStatus)
	t.Logf("%d sidecars exited with their failed workload's code, and %d with 0", f.SharedFailures, f.HiddenFailures)
	t.Logf("the webhook missed %d pods: %q", len(f.Missed), f.Missed)
	t.Logf("%d pods were left, and said why: %q", len(f.Refused), f.Refused)
	for _, violation := range f.Violations() {
		t.Error(violation)
	}
	if len(f.Missed) > 0 && *failurePolicy == "Fail" {
		t.Error("under Fail the webhook must miss no pod")
	}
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
