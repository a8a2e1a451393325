package inject

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/stoporder"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

const lostHoldWarning = "the workload may start before its sidecars are ready, because another webhook reordered the containers " +
	"after ours; put the workload's command in its spec, or have the mesh hold the pod"

// planHold has each container start after those that stop after it. A container waits by itself where
// it can. The hook is the last resort, because it blocks the kubelet for the whole pod.
func (p *plan) planHold() {
	// Proxies are planned last, because any other sidecar that gets a hook can no longer wait for them by itself.
	for _, stage := range stoporder.SidecarStages() {
		for _, sidecar := range p.containersWhere(func(c *container) bool { return c.Stage() == stage }) {
			if sidecar.wrapped && p.wantsHold(sidecar) {
				p.holdFor(sidecar)
			}
			// Held or not, a proxy must not queue behind a hook of ours that may need the network to end.
			if sidecar.isProxy() {
				p.moveAheadOf(sidecar, func(c *container) bool { return !c.isProxy() && ourPostStart(c.spec) != nil })
			}
		}
	}
}

func (p *plan) wantsHold(sidecar *container) bool {
	if asked := p.summary.Annotations.HoldWorkload; asked != nil {
		return *asked
	}
	return sidecar.isProxy() && !p.declinesHold[sidecar.Sidecar.Profile]
}

func (p *plan) holdFor(sidecar *container) {
	waits := func(c *container) bool { return c.Stage() < sidecar.Stage() }
	needsHook := func(c *container) bool { return waits(c) && !c.canWaitByItself() && !p.staysFirst(c) }
	hasOwnHook := podspec.PostStart(sidecar.spec) != nil
	if hasOwnHook && sidecar.isProxy() && p.isAheadOf(sidecar, waits) {
		return // the mesh holds the pod itself
	}

	probes := readinessProbes(sidecar)
	if len(probes) == 0 {
		if !hasOwnHook || !p.isAheadOf(sidecar, waits) {
			p.warnOfNoProbe(sidecar)
		}
		return
	}
	timeout := cmp.Or(p.HoldTimeout, DefaultHoldTimeout)
	sidecar.readiness = launch.Readiness{
		File: sharedPath(sidecar.Name + launch.ReadySuffix), Probes: probes, Timeout: timeout, Restart: *sidecar.Restart,
	}
	for _, c := range p.containers {
		if waits(c) && c.canWaitByItself() {
			c.hold = launch.Hold{Files: append(c.hold.Files, sidecar.readiness.File), Timeout: timeout}
			if c.IsWorkload() {
				p.recordHold(sidecar, byWrapper)
			}
		}
	}

	if found, objected := p.firstObjection(toHook, sidecar); objected {
		p.warn("cannot hold %s for %s, because %s", p.containers[0].Name, sidecar.Name, found)
	}
	if !slices.ContainsFunc(p.containers, needsHook) {
		return
	}
	if !hasOwnHook {
		p.addPostStart(sidecar)
		p.moveAheadOf(sidecar, needsHook)
	} else if !p.isAheadOf(sidecar, needsHook) {
		p.warn("cannot hold the workload for %s, which has a postStart hook of its own; list it before the workload, or set %s=false",
			sidecar.Name, names.HoldWorkload)
	}
}

func (p *plan) staysFirst(c *container) bool { return p.keepsFirst != nil && c == p.containers[0] }

func (p *plan) warnOfNoProbe(sidecar *container) {
	p.warn("cannot hold the workload for %s, because nothing says when it is ready; give it a readiness probe", sidecar.Name)
}

// canWaitByItself is false for a container whose probes or hook would run during the wait, and fail.
func (c *container) canWaitByItself() bool {
	if c.spec.LivenessProbe != nil || c.spec.StartupProbe != nil || podspec.PostStart(c.spec) != nil {
		return false
	}
	if c.Sidecar != nil {
		return c.wrapped
	}
	return len(c.spec.Command) > 0 && !c.losesCapabilities
}

// addPostStart relies on the kubelet starting containers in order, and waiting for each one's postStart
// hook before it starts the next. The hook never fails, because the kubelet would kill the sidecar.
func (p *plan) addPostStart(sidecar *container) {
	config := launch.NewAwait()
	config.IgnoreEnv = true
	config.Hold = launch.Hold{Files: []string{sidecar.readiness.File}, Timeout: sidecar.readiness.Timeout}
	p.lifecycleOf(sidecar).PostStart = runInitd(config.Args())
	p.recordHold(sidecar, byHook)
}

// ourPostStart returns the command of a postStart hook that we added, or nil.
func ourPostStart(c *corev1.Container) []string {
	if hook := podspec.PostStart(c); hook != nil && hook.Exec != nil && policy.RunsOurInitd(hook.Exec.Command) {
		return hook.Exec.Command
	}
	return nil
}

func (p *plan) isAheadOf(sidecar *container, others func(*container) bool) bool {
	return !slices.ContainsFunc(p.containers[:slices.Index(p.containers, sidecar)], others)
}

// moveAheadOf moves a sidecar no further than it must, because other tools read containers[0].
func (p *plan) moveAheadOf(sidecar *container, others func(*container) bool) {
	from := slices.Index(p.containers, sidecar)
	if to := slices.IndexFunc(p.containers[:from], others); to >= 0 {
		p.record.Moves = append(p.record.Moves, move{Container: sidecar.Name, WasAfter: p.containers[from-1].Name})
		p.containers = slices.Insert(slices.Delete(p.containers, from, from+1), to, sidecar)
	}
}

// applyOrder comes after every edit to a container, since it leaves their specs pointing at the old list.
func (p *plan) applyOrder() {
	ordered := make([]corev1.Container, len(p.containers))
	for i, c := range p.containers {
		ordered[i] = *c.spec
	}
	firstChanged := ordered[0].Name != p.pod.Spec.Containers[0].Name
	p.pod.Spec.Containers = ordered
	if slices.ContainsFunc(ordered, hasOurPostStart) {
		p.record.Order = podspec.Names(ordered)
	}
	if firstChanged && p.pod.Annotations[defaultContainerAnnotation] == "" {
		p.annotate(defaultContainerAnnotation, p.summary.Workload()[0].Name)
	}
}

func hasOurPostStart(c corev1.Container) bool { return ourPostStart(&c) != nil }

// holdWasLost reports whether a container has got ahead of our hook since we placed it.
func holdWasLost(pod *corev1.Pod) bool {
	if !slices.ContainsFunc(pod.Spec.Containers, hasOurPostStart) {
		return false
	}
	r, _ := readRecord(pod)
	latest := -1 // the furthest place in the recorded order, among the containers so far
	for _, c := range pod.Spec.Containers {
		was := slices.Index(r.Order, c.Name)
		if was >= 0 && latest > was && hasOurPostStart(c) {
			return true
		}
		if was < 0 {
			was = len(r.Order)
		}
		latest = max(latest, was)
	}
	return false
}

// WaitsFor returns the sidecars that a container of an injected pod waits for by itself, and for how long.
func WaitsFor(c *corev1.Container) (sidecars []string, timeout time.Duration) {
	if !policy.RunsOurInitd(c.Command) || len(c.Command) < 2 || c.Command[1] != launch.AwaitCommand {
		return nil, 0
	}
	await, _, _, _ := launch.ParseAwait(c.Command[2:], func(string) string { return "" })
	for _, file := range await.Hold.Files {
		sidecars = append(sidecars, strings.TrimSuffix(path.Base(file), launch.ReadySuffix))
	}
	return sidecars, await.Hold.Timeout
}

// HoldsByHook reports whether the kubelet starts nothing after this sidecar until it is ready.
func HoldsByHook(c *corev1.Container) bool { return ourPostStart(c) != nil }
