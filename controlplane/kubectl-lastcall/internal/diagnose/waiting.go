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
			return Diagnosis{Reason: reason.SidecarDown, Message: reason.SidecarDown.Say(sidecar.Name, how), Fix: f.readLog(sidecar.Name)}, true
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
