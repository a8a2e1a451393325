//go:build e2e

package robustness

import (
	"fmt"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/proto/names"
)

// The faults that befall one Job.
const (
	dropPort       = "drop initd's port"
	rejectPort     = "reject initd's port"
	deletePod      = "delete a pod mid-run"
	restartSidecar = "restart a sidecar"
)

type job struct {
	Plan
	mesh    pods.Mesh
	work    string
	options []pods.Option
	fault   string
}

func drawJobs(random *rand.Rand, count int) (jobs []job) {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	briefly := func() string { return fmt.Sprintf("-for=%dms", random.IntN(2500)) }
	for i := range count {
		j := job{Plan: Plan{Name: fmt.Sprint("job-", i), OnFailure: oneIn(3), FastPath: oneIn(4)}, mesh: pods.Istio, work: briefly()}
		if oneIn(2) {
			j.mesh = pods.Linkerd
		}
		j.Swapped = j.mesh == pods.Istio && !j.FastPath && oneIn(3)

		j.fault = []string{dropPort, rejectPort, deletePod, restartSidecar, "", "", "", "", "", ""}[(i+random.IntN(2)*5)%10]
		switch j.fault {
		case dropPort:
			j.options = append(j.options, pods.Firewall("DROP"))
		case rejectPort:
			j.options = append(j.options, pods.Firewall("REJECT"))
		case deletePod:
			j.work = "-for=1h -after-term=1s"
		case restartSidecar:
			j.OnFailure, j.work = true, "-until-released"
		}

		switch {
		case j.fault == deletePod, j.fault == restartSidecar:
		case j.OnFailure && oneIn(6):
			j.work += " -first-run=oom"
		case j.OnFailure && !oneIn(4):
			j.work += " -first-run=fail"
		case !j.OnFailure && oneIn(4):
			j.ExitCode, j.work = 3, j.work+" -exit=3"
		case !j.OnFailure && oneIn(12):
			j.ExitCode, j.work = 137, j.work+" -oom"
		}
		if oneIn(5) {
			j.options = append(j.options, pods.Work("main-2", j.proxyFlags()+briefly()))
		}
		if oneIn(6) && j.fault != restartSidecar && !j.Swapped {
			j.options = append(j.options, pods.With(pods.Standin("vault-agent", "agent -drain=200ms")))
		}
		j.options = append(j.options, pods.Annotate(names.Grace, "2"),
			pods.Proxy([]string{"", "", "-no-quit", "-no-quit -on-term=143", "-no-quit -on-term=ignore"}[random.IntN(5)]))
		jobs = append(jobs, j)
	}
	return jobs
}

// proxyFlags have a workload fail unless its proxy is ready in its first instant, wherever Lastcall holds it.
func (j job) proxyFlags() string {
	flags := "-announce -proxy=" + j.mesh.Admin() + " "
	switch {
	case j.Swapped: // nothing holds it
		return flags + "-await-proxy "
	case j.fault == restartSidecar:
		return flags + "-survive-crash "
	}
	return flags
}

func (j job) pod() *corev1.Pod {
	pod := pods.New(j.Name, append([]pods.Option{pods.Work("main", j.proxyFlags()+j.work)}, j.options...)...)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(10))
	if j.OnFailure {
		pods.OnFailure(pod)
	}
	if j.FastPath {
		pod.Annotations[names.WrapWorkload] = "true"
	}
	if j.Swapped {
		pods.Istio.InjectSwapped(pod)
	}
	return pod
}
