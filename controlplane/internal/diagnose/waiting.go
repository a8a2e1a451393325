package diagnose

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
	"github.com/lastcall/lastcall/proto/names"
)

// explainWait looks behind "waiting for the workload", for something that the workload is itself waiting for.
func (f Facts) explainWait(d Diagnosis) Diagnosis {
	for _, explain := range []func(Diagnosis) (Diagnosis, bool){
		f.cannotPullInitd, f.sidecarIsDown, f.cannotStart, f.isHeld, f.askAboutSidecars, f.sidecarIsNotReady,
	} {
		if better, found := explain(d); found {
			return better
		}
	}
	return d
}

func (f Facts) cannotPullInitd(Diagnosis) (Diagnosis, bool) {
	image, failed := inject.CannotPullInitd(f.Pod)
	return Diagnosis{
		Reason: Reason(inject.NoteCannotPullInitd), Stuck: true,
		Message: fmt.Sprintf("cannot start: the node cannot pull %.200q, which holds initd", image),
		Fix:     "put a pull Secret in " + f.Pod.Namespace + ", name it in the chart value webhook.imagePullSecrets, and delete the pod",
	}, failed
}

func (f Facts) sidecarIsDown(Diagnosis) (Diagnosis, bool) {
	for _, sidecar := range f.Summary.Sidecars() {
		if how := f.howItIsDown(sidecar); how != "" {
			return Diagnosis{
				Reason: SidecarDown, Message: sidecar.Name + " " + how + ", and the workload has not ended", Fix: f.readLog(sidecar.Name),
			}, true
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

func (f Facts) isHeld(d Diagnosis) (Diagnosis, bool) {
	held := func(sidecar string) Diagnosis {
		return Diagnosis{
			Reason: WorkloadHeld, Message: "the workload is held until " + sidecar + " is ready",
			Fix: "if this lasts, " + f.readLog(sidecar),
		}
	}
	if blocker := f.unfinishedInitContainer(); blocker != nil {
		if inject.IsNative(blocker) {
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
		if sidecar := f.awaitedBy(c); sidecar != "" {
			return held(sidecar), true
		}
	}
	return d, false
}

func (f Facts) unfinishedInitContainer() *corev1.Container {
	if f.Pod.Status.Phase != corev1.PodPending {
		return nil
	}
	for i := range f.Pod.Spec.InitContainers {
		c := &f.Pod.Spec.InitContainers[i]
		status := policy.StatusOf(f.Pod.Status.InitContainerStatuses, c.Name)
		succeeded := status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
		started := inject.IsNative(c) && status.Started != nil && *status.Started
		if !succeeded && !started {
			return c
		}
	}
	return nil
}

// awaitedBy returns the sidecar that a container is waiting for, although Kubernetes shows it as running.
func (f Facts) awaitedBy(c *corev1.Container) string {
	sidecars, timeout := inject.WaitsFor(c)
	running := f.status(c.Name).State.Running
	if running == nil || f.Now.After(running.StartedAt.Add(timeout)) {
		return ""
	}
	for _, sidecar := range sidecars {
		if !f.status(sidecar).Ready {
			return sidecar
		}
	}
	return ""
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

// askAboutSidecars is for the commonest stuck Job: one with a sidecar that nobody has named.
func (f Facts) askAboutSidecars(d Diagnosis) (Diagnosis, bool) {
	ended := policy.Filter(f.Summary.Workload(), policy.Container.Ended)
	running := policy.Filter(f.Summary.Workload(), func(c policy.Container) bool {
		return c.State == policy.Running && !f.isArgosUploader(c)
	})
	if len(ended) == 0 || len(running) == 0 || len(f.Summary.Annotations.Workload) > 0 {
		return d, false
	}
	value := strings.Join(slices.Concat(f.Summary.Annotations.Sidecars, policy.Names(running)), ",")
	d.Message = fmt.Sprintf("waiting for %s, although %s has ended. Is that a sidecar?", list(running), list(ended))
	d.Fix = fmt.Sprintf("if it is, annotate the pod template with `%s: %s`. For this pod, run `%s`, and ask for its status again",
		names.Sidecars, value, f.command("annotate pod", "--overwrite", names.Sidecars+"="+value))
	return d, true
}

// isArgosUploader knows the one common container that is meant to work on after another has ended.
func (f Facts) isArgosUploader(c policy.Container) bool {
	owner := metav1.GetControllerOf(f.Pod)
	return c.Name == "wait" && owner != nil && owner.Kind == "Workflow"
}

func (f Facts) status(container string) corev1.ContainerStatus {
	return policy.StatusOf(f.Pod.Status.ContainerStatuses, container)
}

func (f Facts) readLog(container string) string {
	return "read its log: " + f.command("logs", "-c", container)
}
