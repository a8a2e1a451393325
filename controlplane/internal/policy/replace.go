package policy

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

// The kubelet stops a sidecar before it finds out whether the new image can run, and a failure then fails the pod.
// So an ephemeral container first runs the exit image in that very pod, just as the sidecar's container would.

// rehearsalLifetime is how long a rehearsal that has passed allows a replacement.
const rehearsalLifetime = 30 * time.Second

// whyNoReplacement returns a zero Cause if the sidecar may have the exit image, once a rehearsal has passed.
func (x *planning) whyNoReplacement(sidecar Container) Cause {
	cannot := func(why string) Cause { return Cause{Reason: reason.CannotReplace, Why: why} }
	switch owner := x.pod.shared.Value().againstReplacing; {
	case !x.Covers(x.pod) || x.ExitImage == "":
		return Cause{Reason: reason.NoInitd, Why: "that is turned off for this pod"}
	case owner != "":
		return cannot("the profile " + owner + " says that the pod's owner compares images or counts restarts")
	case x.pod.CanRestartAll:
		return cannot("a restart rule could run the whole pod again")
	case sidecar.Sidecar.ExitFit == exitimage.LacksCommand:
		return cannot("the exit image lacks its command")
	case sidecar.Sidecar.ExitFit == exitimage.Hidden:
		return cannot("one of its mounts would hide a file of the exit image")
	}
	if cause := x.whyNoRestart(); cause.Why != "" {
		return cause
	}
	if !x.ReplacesAny && x.pod.Annotations.Method != MethodReplace {
		return Cause{
			Reason: reason.NoInitd, Why: "that loses its log, and nobody has asked for it",
			Fix: Fix{Text: "`kubectl lastcall rescue` saves the log first, and the annotation " + names.Method + "=replace gives it up"},
		}
	}
	if last, tried := x.lastRehearsal(sidecar); tried && last.problem != "" && !x.mayTryAgain(sidecar, last) {
		cause := cannot("its rehearsal " + last.name + " " + last.problem)
		if last.finished.IsZero() {
			cause.Fix.Text = "mend that, and the pod ends"
		}
		return cause
	}
	return cannot(x.whyNoRehearsal(sidecar))
}

// whyNoRehearsal is empty if one can be held, or need not be.
func (x *planning) whyNoRehearsal(sidecar Container) string {
	last, tried := x.lastRehearsal(sidecar)
	switch {
	case sidecar.Sidecar.MountsOneKey:
		return "it mounts a Secret or ConfigMap by subPath, which no rehearsal can try"
	case tried && last.problem == "" && (!last.passed || x.isRecent(last)):
		return ""
	}
	return x.whyNoContainer(sidecar, Rehearse)
}

func (x *planning) lastRehearsal(sidecar Container) (attempt, bool) {
	return x.lastAttempt(sidecar, Rehearse, func(a attempt) bool { return a.uses(x.ExitImage) })
}

func (x *planning) isRecent(rehearsal attempt) bool {
	return x.now.Sub(rehearsal.finished) <= rehearsalLifetime
}

// rehearse also reports whether the sidecar's last rehearsal has passed, however long ago.
func (x *planning) rehearse(sidecar Container) (action Action, passed bool) {
	last, tried := x.lastRehearsal(sidecar)
	if !tried || last.problem != "" {
		return Rehearse, false
	}
	x.awaitKubelet(sidecar, last)
	return Wait, last.passed
}

// replace rehearses once more if the last proof has grown old, as it does while an earlier sidecar stops.
func (x *planning) replace(step Step) Action {
	if last, _ := x.lastRehearsal(step.Sidecar); step.Forced || x.isRecent(last) {
		return Replace
	}
	return Rehearse
}

// rehearsal is the sidecar with the exit image, less what an ephemeral container cannot have.
func (p Planner) rehearsal(sidecar *corev1.Container) corev1.EphemeralContainer {
	return corev1.EphemeralContainer{EphemeralContainerCommon: corev1.EphemeralContainerCommon{
		Image: p.ExitImage, ImagePullPolicy: sidecar.ImagePullPolicy,
		Command: exitimage.RehearsalCommand(sidecar), Args: sidecar.Args, WorkingDir: sidecar.WorkingDir,
		Env: sidecar.Env, EnvFrom: sidecar.EnvFrom,
		VolumeMounts: slices.DeleteFunc(slices.Clone(sidecar.VolumeMounts), hasSubPath), VolumeDevices: sidecar.VolumeDevices,
		SecurityContext: sidecar.SecurityContext, TerminationMessagePath: sidecar.TerminationMessagePath,
	}}
}

func hasSubPath(mount corev1.VolumeMount) bool { return mount.SubPath != "" || mount.SubPathExpr != "" }

// Replacement is how far a sidecar has come on the replace route.
type Replacement uint8

const (
	// NotReplaced is a container with its own image.
	NotReplaced Replacement = iota
	// ReplacePending is one whose spec has the exit image, which has not run yet.
	ReplacePending
	// ExitImageRan is one in which it has exited 0.
	ExitImageRan
	// ExitImageFailed is one in which it could not be pulled or started, or whose kubelet died before it had tried.
	ExitImageFailed
)

// replacedRecord is the annotation names.Replaced. It keeps what a sidecar's own image told of it.
// Running pods carry it, so fields may be added but never change their meaning.
type replacedRecord struct {
	// UID keeps a copy of the pod from passing for replaced.
	UID      types.UID                  `json:"uid"`
	Sidecars map[string]replacedSidecar `json:"sidecars"`
}

type replacedSidecar struct {
	Profile string `json:"profile"`
	// Run is the one that the replacement ends.
	Run string `json:"run,omitempty"`
}

func readReplaced(pod *corev1.Pod) map[string]replacedSidecar {
	var r replacedRecord
	if text := pod.Annotations[names.Replaced]; text == "" || json.Unmarshal([]byte(text), &r) != nil || r.UID != pod.UID {
		return nil
	}
	return r.Sidecars
}

// ReplacedRecord returns the annotation's value, with the sidecars of those steps added to it.
func ReplacedRecord(pod *corev1.Pod, steps []Step) string {
	r := replacedRecord{UID: pod.UID, Sidecars: map[string]replacedSidecar{}}
	maps.Copy(r.Sidecars, readReplaced(pod))
	for _, step := range steps {
		r.Sidecars[step.Sidecar.Name] = replacedSidecar{Profile: step.Sidecar.Sidecar.Profile.Name, Run: step.Sidecar.Run.String()}
	}
	encoded, _ := json.Marshal(r) // cannot fail for this type
	return string(encoded)
}

func (r replacedSidecar) progress(pod *corev1.Pod, spec *corev1.Container) Replacement {
	const exitCannotStart = 128
	status := podspec.StatusOf(pod.Status.ContainerStatuses, spec.Name)
	ended, cutShort := status.State.Terminated, pod.Status.Reason != "" || pod.DeletionTimestamp != nil
	isNewRun, lastExit := RunOf(status.ContainerID).String() != r.Run, cmp.Or(ended, status.LastTerminationState.Terminated)
	switch {
	case isNewRun && ended != nil && ended.ExitCode == 0:
		return ExitImageRan
	case isNewRun && lastExit != nil && lastExit.ExitCode == exitCannotStart:
		return ExitImageFailed
	case podspec.CannotPull(status) && strings.Contains(status.State.Waiting.Message, spec.Image): // and not the sidecar's own
		return ExitImageFailed
	// Under Never the kubelet shows no cause. It only ends the pod, with nothing else to blame.
	case pod.Status.Phase == corev1.PodFailed && !cutShort && ended != nil && ended.ExitCode != 0:
		return ExitImageFailed
	}
	return ReplacePending
}

// IsBeingReplaced reports whether any sidecar has the exit image.
func (p *Pod) IsBeingReplaced() bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Replacement != NotReplaced })
}
