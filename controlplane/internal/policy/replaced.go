package policy

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/internal/names"
)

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
