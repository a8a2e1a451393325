package inject

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

func TestWarningsAreKeptOnThePodUntilTheyNoLongerHold(t *testing.T) {
	pod := &corev1.Pod{}
	warned := withWarnings(pod, Result{NotWrapped: []string{"one"}, Guesses: []string{"two"}})
	if notes := NotesOn(warned); len(notes) != 2 || notes[1] != (Note{reason.EntrypointGuessed, "two"}) || pod.Annotations != nil {
		t.Errorf("got %q, and the original has %q", notes, pod.Annotations)
	}
	if looksInjected(warned) {
		t.Error("a pod that was left alone looks injected")
	}
	if mended := withWarnings(warned, Result{}); len(mended.Annotations) > 0 {
		t.Errorf("a copy keeps %q", mended.Annotations)
	}
	pod.Annotations = map[string]string{"a": strings.Repeat("x", 256<<10-1)}
	if withWarnings(pod, Result{NotWrapped: []string{"one"}}) != pod {
		t.Error("the annotations were taken over their limit")
	}
}

func TestForgedWarningsAreBounded(t *testing.T) {
	for text, want := range map[string]int{
		`[{"reason": "Killing", "message": "x"}]`:                                      0,
		`[{"reason": "NotWrapped", "message": "\u001b[2J"}]`:                           0,
		`[{"reason": "NotWrapped", "message": "` + strings.Repeat("x", 2000) + `"}]`:   0,
		"[" + strings.Repeat(`{"reason": "NotWrapped", "message": "x"},`, 100) + `{}]`: maxKeptWarnings,
	} {
		pod := &corev1.Pod{}
		pod.Annotations = map[string]string{names.Warnings: text}
		if notes := NotesOn(pod); len(notes) != want {
			t.Errorf("%.60s gives %d notes, want %d", text, len(notes), want)
		}
	}
}
