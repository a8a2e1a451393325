//go:build e2e

package robustness

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// job is a Plan, and the pod that carries it out.
type job struct {
	Plan
	mesh pods.Mesh
	// work and secondWork are the flags of the workload's containers. There is no second one if that is empty.
	work, secondWork string
	options          []pods.Option
	native           bool
	// fromRelease is set for a Job that starts under the first release, and ends after the upgrade has begun.
	fromRelease bool
	isTwin      bool
}

var jobFaults = []JobFault{DropPort, RejectPort, DeleteAtWork, DeleteThrottled, DeleteInHold, KillSidecar, CrashSidecar, KillSandbox}

const (
	// Each fault befalls one Job in every jobsPerRound.
	jobsPerRound = 16
	jobsPerTwin  = 8
)

// generator draws Jobs.
type generator struct{ *rand.Rand }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g generator) duration(longest time.Duration) string {
	return fmt.Sprintf("-for=%dms", g.Int64N(longest.Milliseconds()))
}

// drawJobs returns count Jobs in all. One in 25 is for the first release, and has no fault that the release could not meet.
func drawJobs(random *rand.Rand, count int) (fromRelease, later []job) {
	g := generator{random}
	for i := range max(6, count/25) {
		fromRelease = append(fromRelease, g.job(i, []JobFault{"", DropPort, "", RejectPort}[i%4], true))
	}
	var round []JobFault
	for i := len(fromRelease); i < count; i++ {
		if len(round) == 0 {
			round = make([]JobFault, jobsPerRound)
			copy(round, jobFaults)
			g.Shuffle(len(round), func(a, b int) { round[a], round[b] = round[b], round[a] })
		}
		j := g.job(i, round[0], false)
		j.HasTwin = j.HasTwin || i%jobsPerTwin == 0
		later = append(later, j)
		round = round[1:]
	}
	return fromRelease, later
}

func (g generator) job(number int, fault JobFault, fromRelease bool) job {
	j := job{
		Plan: Plan{Name: fmt.Sprint("job-", number), Fault: fault, OnFailure: g.oneIn(3) || fault == KillSidecar},
		mesh: []pods.Mesh{pods.Istio, pods.Linkerd}[g.IntN(2)], fromRelease: fromRelease,
	}
	// A swapped image is neither held nor supervised, and nor is a sidecar that is to be replaced.
	needsInjection := fault == DeleteThrottled || fault == DeleteInHold || fault == CrashSidecar || fault == KillSandbox
	switch g.IntN(6) { // the other two are injected as by default
	case 0:
		j.FastPath = true
	case 1:
		j.native = !fromRelease
	case 2:
		j.Swapped = j.mesh == pods.Istio && !needsInjection
	case 3:
		j.Replace = !needsInjection && !fromRelease
	}

	g.chooseWork(&j)
	if g.oneIn(5) {
		j.secondWork = g.duration(2500 * time.Millisecond)
		if strings.Contains(j.work, "-after-term") {
			j.secondWork += " -after-term=1s"
		}
	}
	if g.oneIn(6) && !j.Swapped {
		j.options = append(j.options, pods.With(pods.Standin("vault-agent", "agent -drain=200ms")))
	}
	proxyFlags := []string{"", "", "-no-quit", "-no-quit -on-term=143", "-no-quit -on-term=ignore"}
	chosen := proxyFlags[g.IntN(len(proxyFlags))]
	j.options = append(j.options, pods.Annotate(names.Grace, "2"), pods.Proxy(chosen))
	if strings.Contains(chosen, "143") { // a mesh's own program exits 0, so this must not pass for it
		j.options = append(j.options, pods.Annotate(pods.UnderAShell, "true"))
	}
	if j.canHaveTrait() && g.oneIn(3) {
		j.giveTrait(traits[g.IntN(len(traits))])
	}
	return j
}

func (g generator) chooseWork(j *job) {
	switch {
	case j.Fault == DeleteThrottled:
		j.work = "-spin -for=1h -after-term=4s"
		return
	case j.Fault.deletes(), j.Fault == KillSandbox && !j.OnFailure:
		j.work = "-for=1h -after-term=1s"
		return
	case j.Fault == KillSidecar, j.Fault == CrashSidecar, j.Fault == KillSandbox:
		j.work = "-until-released"
		return
	case j.fromRelease:
		j.work = "-until-released " + g.duration(25*time.Second) // so that some end during the rollout, and some after it
	default:
		j.work = g.duration(2500 * time.Millisecond)
	}

	switch {
	case j.OnFailure && g.oneIn(6):
		j.work += " -first-run=oom"
	case j.OnFailure && !g.oneIn(4):
		j.work += " -first-run=fail"
	case !j.OnFailure && g.oneIn(4):
		j.ExitCode, j.work = 3, j.work+" -exit=3"
	case !j.OnFailure && g.oneIn(12):
		j.ExitCode, j.work = 137, j.work+" -oom"
	}
}

// twin is the same Job, opted out.
func (j job) twin() job {
	j.Name, j.isTwin = j.TwinName(), true
	return j
}

// proxyFlags have a workload fail unless its proxy is ready in its first instant, wherever Lastcall holds it.
func (j job) proxyFlags() string {
	flags := "-announce -proxy=" + j.mesh.Admin() + " "
	// The release holds a workload by a hook, which a restart of the kubelet cuts short.
	if j.Swapped || j.Replace || j.isTwin || j.fromRelease {
		return flags + "-await-proxy "
	}
	if j.Fault == KillSidecar || j.Fault == CrashSidecar {
		return flags + "-survive-crash "
	}
	return flags
}

func (j job) pod() *corev1.Pod {
	options := []pods.Option{pods.Work("main", j.proxyFlags()+j.work)}
	if j.secondWork != "" {
		options = append(options, pods.Work("main-2", j.proxyFlags()+j.secondWork))
	}
	pod := pods.New(j.Name, slices.Concat(options, j.options, j.faultOptions())...)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(10))
	if j.Fault == DeleteThrottled {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(90))
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m")}
	}
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	}
	if j.OnFailure {
		pods.OnFailure(pod)
	}
	if j.mesh == pods.Linkerd { // the hold under test is ours: Linkerd's own gives way to a restart of the kubelet
		pod.Annotations[pods.LinkerdAwaitAnnotation], pod.Annotations[names.HoldWorkload] = "disabled", "true"
	}
	switch {
	case j.isTwin:
		pod.Annotations[names.Enabled] = "false"
	case j.FastPath:
		pod.Annotations[names.WrapWorkload] = "true"
	case j.native:
		pod.Annotations[names.Method] = "native"
	case j.Replace:
		pod.Annotations[names.Method] = "replace"
	case j.Swapped:
		pods.Istio.InjectSwapped(pod)
		if j.fromRelease {
			pod.Spec.Containers[len(pod.Spec.Containers)-1].Image = oldRelease.SwappedImage()
		}
	}
	return pod
}

func (j job) faultOptions() []pods.Option {
	switch j.Fault {
	case DropPort:
		return []pods.Option{pods.Firewall("DROP")}
	case RejectPort:
		return []pods.Option{pods.Firewall("REJECT")}
	case DeleteInHold:
		return []pods.Option{pods.Proxy("-ready-after=1h")}
	}
	return nil
}
