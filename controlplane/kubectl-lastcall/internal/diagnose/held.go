package diagnose

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

func (f Facts) isHeld(d Diagnosis) (Diagnosis, bool) {
	held := func(sidecar string) Diagnosis {
		return Diagnosis{Reason: reason.WorkloadHeld, Message: reason.WorkloadHeld.Say(sidecar), Fix: "if this lasts, " + f.readLog(sidecar)}
	}
	if blocker := f.unfinishedInitContainer(); blocker != nil {
		if podspec.IsNative(blocker) {
			return held(blocker.Name), true
		}
		d.Message = "has not started: waiting for init container " + blocker.Name
		return d, true
	}
	for i := range f.Pod.Spec.Containers {
		c := &f.Pod.Spec.Containers[i]
		if inject.HoldsByHook(c) && f.Summary.Containers[i].State == policy.NotStarted {
			d = held(c.Name)
			d.Fix = "wait: its log cannot be read until it is ready, or webhook.holdTimeout is over"
			return d, true
		}
		for _, sidecar := range f.awaitedBy(c) {
			if holds, _ := f.holdsOthers(sidecar); holds {
				return held(sidecar), true
			}
		}
	}
	if unsure := f.mayHold(); len(unsure) > 0 {
		d.Message += ", which may still be held until " + unsure[0].Name + " is ready"
		d.Fix = "if this lasts, " + f.readLog(unsure[0].Name)
		return d, true
	}
	return d, false
}

func (f Facts) unfinishedInitContainer() *corev1.Container {
	if f.Pod.Status.Phase != corev1.PodPending {
		return nil
	}
	for i := range f.Pod.Spec.InitContainers {
		c := &f.Pod.Spec.InitContainers[i]
		status := podspec.StatusOf(f.Pod.Status.InitContainerStatuses, c.Name)
		succeeded := status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
		started := podspec.IsNative(c) && status.Started != nil && *status.Started
		if !succeeded && !started {
			return c
		}
	}
	return nil
}

// awaitedBy returns the sidecars that a container may be waiting for, although Kubernetes shows it as running.
func (f Facts) awaitedBy(c *corev1.Container) []string {
	sidecars, timeout := inject.WaitsFor(c)
	running := f.status(c.Name).State.Running
	if running == nil || f.Now.After(running.StartedAt.Add(timeout)) {
		return nil
	}
	return sidecars
}

// holdsOthers asks initd if it can. The kubelet probes less often, and calls any container with no readiness probe ready.
func (f Facts) holdsOthers(sidecar string) (holds, certain bool) {
	if initd := f.Initds[sidecar]; initd != nil && initd.HoldsOthers != nil {
		return initd.GetHoldsOthers(), true
	}
	if !f.status(sidecar).Ready {
		return true, false
	}
	spec := podspec.Find(f.Pod.Spec.Containers, sidecar)
	return false, spec == nil || spec.ReadinessProbe != nil || spec.StartupProbe != nil
}

// mayHold returns the sidecars of which only their initd can say whether the workload waits for them.
func (f Facts) mayHold() []policy.Container {
	return policy.Filter(f.Summary.RunningSidecars(), func(sidecar policy.Container) bool {
		_, certain := f.holdsOthers(sidecar.Name)
		return !certain && slices.ContainsFunc(f.Pod.Spec.Containers, func(c corev1.Container) bool {
			return slices.Contains(f.awaitedBy(&c), sidecar.Name)
		})
	})
}
