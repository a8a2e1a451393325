package policy

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/proto/names"
)

// Replacement is how far a sidecar has come on the replace route.
type Replacement uint8

const (
	// NotReplaced is a container with its own image.
	NotReplaced Replacement = iota
	// ReplacePending is one whose spec has the exit image, which has not started yet.
	ReplacePending
	// ExitImageRan is one in which it has.
	ExitImageRan
	// ExitImageMissing is one whose node could not pull it, or whose kubelet died before it had started it.
	ExitImageMissing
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

// ReplacedRecord returns the annotation's value, with one more sidecar in it.
func (p *Pod) ReplacedRecord(sidecar Container) string {
	r := replacedRecord{UID: p.UID, Sidecars: map[string]replacedSidecar{}}
	for _, c := range p.Containers {
		entry := replacedSidecar{Profile: c.asSidecar.Value().Profile.Name}
		if c.Replacement != ExitImageRan {
			entry.Run = c.Run.String()
		}
		if c.Replacement != NotReplaced || c.Name == sidecar.Name {
			r.Sidecars[c.Name] = entry
		}
	}
	encoded, _ := json.Marshal(r) // cannot fail for this type
	return string(encoded)
}

func (r replacedSidecar) progress(pod *corev1.Pod, spec *corev1.Container) Replacement {
	status := StatusOf(pod.Status.ContainerStatuses, spec.Name)
	ended, cutShort := status.State.Terminated, pod.Status.Reason != "" || pod.DeletionTimestamp != nil
	switch {
	case status.ContainerID != "" && RunOf(status.ContainerID).String() != r.Run:
		return ExitImageRan
	case CannotPull(status) && strings.Contains(status.State.Waiting.Message, spec.Image): // and not the sidecar's own
		return ExitImageMissing
	// Under Never the kubelet shows no failed pull. It only ends the pod, with nothing else to blame.
	case pod.Status.Phase == corev1.PodFailed && !cutShort && ended != nil && ended.ExitCode != 0:
		return ExitImageMissing
	}
	return ReplacePending
}

// CannotPull reports whether the kubelet has failed to get a container's image.
func CannotPull(status corev1.ContainerStatus) bool {
	waiting := status.State.Waiting
	return waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"}, waiting.Reason)
}
