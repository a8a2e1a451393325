package diagnose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

// explainWait looks behind "waiting for the workload", for something that the workload is itself waiting for.
func (f Facts) explainWait(d Diagnosis) Diagnosis {
	for _, explain := range []func(Diagnosis) (Diagnosis, bool){
		f.cannotPullInitd, f.sidecarIsDown, f.cannotStart, f.isHeld, f.askAboutSidecars, f.sidecarIsNotReady, f.workGoesOn,
	} {
		if better, found := explain(d); found {
			return better
		}
	}
	return d
}

func (f Facts) cannotPullInitd(Diagnosis) (Diagnosis, bool) {
	image, failed := inject.CannotPullInitd(f.Pod)
	d := Diagnosis{
		Reason: reason.CannotPullInitd, Stuck: true,
		Message: reason.CannotPullInitd.Say(fmt.Sprintf("%.200q", image)),
		Fix:     "find out why with `kubectl lastcall check -n " + f.Pod.Namespace + " --pull`, mend that, and delete the pod",
	}
	if f.Image != "" && image != f.Image {
		d.Message += fmt.Sprintf(", and is not the controlplane's %.200q", f.Image)
	}
	return d, failed
}

func (f Facts) sidecarIsDown(Diagnosis) (Diagnosis, bool) {
	for _, sidecar := range f.Summary.Sidecars() {
		if how := f.howItIsDown(sidecar); how != "" {
			message := reason.SidecarDown.Say(sidecar.Name, how)
			return Diagnosis{Reason: reason.SidecarDown, Message: message, Fix: f.readLog(sidecar.Name)}, true
		}
	}
	return Diagnosis{}, false
}

func (f Facts) howItIsDown(sidecar policy.Container) string {
	initd := f.Initds[sidecar.Name]
	switch {
	case sidecar.Ended():
		return fmt.Sprintf("has exited %d for good", sidecar.ExitCode)
	case sidecar.State == policy.Exited, sidecar.State == policy.BackingOff:
		return "is waiting for the kubelet to restart it"
	case initd.GetState() == initdv1.State_STATE_RESTARTING:
		return fmt.Sprintf("has crashed with exit code %d and initd is restarting it (restarts: %d)",
			initd.GetLastExitCode(), initd.GetRestarts())
	}
	return ""
}

// cannotStart keeps the verdict's reason, since the cause is none of Lastcall's doing.
func (f Facts) cannotStart(d Diagnosis) (Diagnosis, bool) {
	d.Fix = "see why: " + f.command("describe pod")
	for _, condition := range f.Pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			d.Message = "has not started: no node has taken it"
			return d, true
		}
	}
	for _, status := range slices.Concat(f.Pod.Status.InitContainerStatuses, f.Pod.Status.ContainerStatuses) {
		waiting := status.State.Waiting
		if waiting == nil || slices.Contains([]string{"", "PodInitializing", "ContainerCreating"}, waiting.Reason) {
			continue
		}
		// The verdict itself says when the workload is retried.
		if waiting.Reason != "CrashLoopBackOff" || f.Pod.Status.Phase == corev1.PodPending {
			d.Message = fmt.Sprintf("%s cannot start: %s", status.Name, waiting.Reason)
			return d, true
		}
	}
	return d, false
}

func (f Facts) sidecarIsNotReady(d Diagnosis) (Diagnosis, bool) {
	for _, sidecar := range f.Summary.RunningSidecars() {
		if !f.status(sidecar.Name).Ready {
			d.Message += "; " + sidecar.Name + " is not ready"
			d.Fix = "if this lasts, " + f.readLog(sidecar.Name)
			return d, true
		}
	}
	return d, false
}

func (f Facts) status(container string) corev1.ContainerStatus {
	return podspec.StatusOf(f.Pod.Status.ContainerStatuses, container)
}

func (f Facts) readLog(container string) string {
	return "read its log: " + f.command("logs", "-c", container)
}

func (f Facts) isHeld(d Diagnosis) (Diagnosis, bool) {
	held := func(sidecar string) Diagnosis {
		fix := "if this lasts, " + f.readLog(sidecar)
		return Diagnosis{Reason: reason.WorkloadHeld, Message: reason.WorkloadHeld.Say(sidecar), Fix: fix}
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

// askAboutSidecars is for the commonest stuck Job: one with a sidecar that nobody has named.
func (f Facts) askAboutSidecars(d Diagnosis) (Diagnosis, bool) {
	suspects := f.Summary.Suspects()
	if len(suspects) == 0 {
		return d, false
	}
	ended, _ := f.Summary.PartlyEnded()
	d.Reason, d.Message = reason.MaybeSidecar, reason.MaybeSidecar.Say(list(suspects), list(ended))
	return f.withRemedy(d), true
}

// workGoesOn is what is left to say when nothing points to a sidecar.
func (f Facts) workGoesOn(d Diagnosis) (Diagnosis, bool) {
	ended, running := f.Summary.PartlyEnded()
	if len(running) == 0 {
		return d, false
	}
	d.Message = fmt.Sprintf("waiting for %s, although %s has ended. Nothing shows it to be a sidecar, so it counts as work",
		list(running), list(ended))
	return d, true
}
