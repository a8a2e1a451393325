package inject

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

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
