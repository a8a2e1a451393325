package inject

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

// Note is something that a pod's author should be told. The controller makes an Event of it, once the pod exists.
type Note struct {
	Reason  reason.Reason `json:"reason"`
	Message string        `json:"message"`
}

type noteList []Note

func (l *noteList) add(why reason.Reason, messages ...string) {
	for _, message := range messages {
		*l = append(*l, Note{why, message})
	}
}

// NotesOn returns what the webhook had to say of a pod, and what keeps it from starting.
func NotesOn(pod *corev1.Pod) []Note {
	notes := noteList(keptWarnings(pod))
	if policy.HasTooManyContainers(&pod.Spec) {
		return notes
	}
	if holdWasLost(pod) {
		notes.add(reason.NotWrapped, lostHoldWarning)
	}
	return append(notes, startNotes(pod)...)
}

// startNotes are about a pod that has yet to start. A running pod has none, so that a new replica does not repeat them.
func startNotes(pod *corev1.Pod) []Note {
	if pod.Status.Phase != corev1.PodPending {
		return nil
	}
	var notes noteList
	r, _ := readRecord(pod)
	if choice := r.Choice; choice.isMade() {
		// The controller keeps this for each pod that has yet to start, and most of them share it.
		notes.add(reason.MethodChosen, unique.Make(choice.String()+". Now "+strings.Join(changesIn(pod, r), "; ")).Value())
		notes.add(reason.NativeExitCode, choice.warnings()...)
	}
	for _, name := range r.nativeIn(pod) {
		if !podspec.IsNative(podspec.Find(pod.Spec.InitContainers, name)) {
			notes.add(reason.NotWrapped, name+" blocks the pod, because another webhook removed its restartPolicy after our last pass; "+
				"update that webhook, or set the chart value nativeSidecars to false")
		}
	}
	if image, failed := CannotPullInitd(pod); failed {
		notes.add(reason.CannotPullInitd, "the pod "+reason.CannotPullInitd.Say(fmt.Sprintf("%.200q", image))+
			"; let this namespace pull it, or name a pull Secret in the chart value webhook.imagePullSecrets")
	}
	return notes
}

// CannotPullInitd returns our image, if that is what keeps the pod from starting.
func CannotPullInitd(pod *corev1.Pod) (image string, failed bool) {
	for _, status := range pod.Status.InitContainerStatuses {
		if status.Name == installerName && podspec.CannotPull(status) {
			return status.Image, true
		}
	}
	// An image volume that fails shows on the containers that mount it.
	for _, volume := range pod.Spec.Volumes {
		if volume.Name != binMount.Name || volume.Image == nil {
			continue
		}
		return volume.Image.Reference, slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
			return podspec.CannotPull(status) && strings.Contains(status.State.Waiting.Message, volume.Image.Reference)
		})
	}
	return "", false
}

// The warnings have an annotation apart from the record, because a pod that we left alone must not look injected.
// Anyone can write it, so these bound what it can put into Events.
const (
	maxKeptWarnings = 10
	longestWarning  = 1024
)

// withWarnings returns pod itself if there is nothing to change, or no room.
func withWarnings(pod *corev1.Pod, result Result) *corev1.Pod {
	var notes noteList
	notes.add(reason.NotWrapped, result.NotWrapped...)
	notes.add(reason.EntrypointGuessed, result.Guesses...)
	if _, stale := pod.Annotations[names.Warnings]; !stale && len(notes) == 0 {
		return pod
	}
	changed := *pod
	changed.Annotations = maps.Clone(pod.Annotations)
	delete(changed.Annotations, names.Warnings)
	if len(notes) > 0 {
		encoded, _ := json.Marshal(notes[:min(len(notes), maxKeptWarnings)]) // cannot fail for this type
		metav1.SetMetaDataAnnotation(&changed.ObjectMeta, names.Warnings, string(encoded))
	}
	if validation.ValidateAnnotationsSize(changed.Annotations) != nil {
		return pod
	}
	return &changed
}

func keptWarnings(pod *corev1.Pod) (notes []Note) {
	if text := pod.Annotations[names.Warnings]; text == "" || json.Unmarshal([]byte(text), &notes) != nil {
		return nil
	}
	return slices.DeleteFunc(notes[:min(len(notes), maxKeptWarnings)], func(note Note) bool {
		ours := note.Reason == reason.NotWrapped || note.Reason == reason.EntrypointGuessed
		return !ours || len(note.Message) > longestWarning || strings.ContainsFunc(note.Message, unicode.IsControl)
	})
}
