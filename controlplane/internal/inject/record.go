package inject

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/names"
)

// maxChanges bounds the work that a forged record can cause. A real one has a handful, and at most a few for each container.
const maxChanges = 4 * policy.MaxContainers

// record is kept in an annotation, and holds what undo could not tell from the pod alone. Stored
// manifests carry it, so fields may be added but never change their meaning.
type record struct {
	Image  string `json:"image,omitempty"`
	Choice Choice `json:"method,omitzero"`
	// Native are the sidecars that we moved among the init containers, and StartupProbes those that got one from us.
	Native        []move   `json:"native,omitempty"`
	StartupProbes []string `json:"startupProbes,omitempty"`
	PullSecrets   []string `json:"pullSecrets,omitempty"`
	// Entrypoints were spelt out for sidecars whose spec had no command.
	Entrypoints map[string][]string `json:"entrypoints,omitempty"`
	// Named are sidecars only for as long as an annotation names them.
	Named []string `json:"named,omitempty"`
	// Lifecycles are the containers that had no lifecycle before our hook.
	Lifecycles []string `json:"lifecycles,omitempty"`
	Moves      []move   `json:"moves,omitempty"`
	Edits      []edit   `json:"edits,omitempty"`
	// Holds are only for telling people what the workload waits for.
	Holds []Hold `json:"holds,omitempty"`
	// Order is that of the containers, if a hook of ours depends on it.
	Order []string `json:"order,omitempty"`
}

// move is a container that we moved. WasAfter is empty for one that was first.
// That one has WasBefore, because a later webhook may put a proxy ahead of them all.
type move struct {
	Container string `json:"container"`
	WasAfter  string `json:"wasAfter"`
	WasBefore string `json:"wasBefore,omitempty"`
}

// edit is a change to an annotation, or to one word of an init container's command line.
type edit struct {
	Annotation    string `json:"annotation,omitempty"`
	InitContainer string `json:"initContainer,omitempty"`
	// Word counts through command, and then args.
	Word int `json:"word,omitempty"`
	// Was is nil for an annotation that was not there.
	Was *string `json:"was,omitempty"`
	Now string  `json:"now"`
}

// readRecord reports false if there is none, as in a manifest of format version 1, or a copy that has lost its annotations.
func readRecord(pod *corev1.Pod) (r record, found bool) {
	if json.Unmarshal([]byte(pod.Annotations[names.Injected]), &r) != nil || r.length() > maxChanges {
		return record{}, false
	}
	return r, true
}

func (r record) length() int {
	return len(r.Native) + len(r.Moves) + len(r.Edits) + len(r.Holds) +
		len(r.StartupProbes) + len(r.PullSecrets) + len(r.Named) + len(r.Lifecycles) + len(r.Order)
}

// nativeIn names the sidecars that we made native, and that the pod still has.
func (r record) nativeIn(pod *corev1.Pod) (native []string) {
	for _, moved := range r.Native {
		if podspec.Find(pod.Spec.InitContainers, moved.Container) != nil {
			native = append(native, moved.Container)
		}
	}
	return native
}

func (p *plan) recordHold(sidecar *container, by string) {
	if hold := (Hold{sidecar.Name, by}); !slices.Contains(p.record.Holds, hold) {
		p.record.Holds = append(p.record.Holds, hold)
	}
}

func (p *plan) writeRecord() {
	p.record.Choice = p.choice
	encoded, _ := json.Marshal(p.record) // cannot fail for this type
	metav1.SetMetaDataAnnotation(&p.pod.ObjectMeta, names.Injected, string(encoded))
}

func (p *plan) annotate(key, text string) {
	change := edit{Annotation: key, Now: text}
	if was, present := p.pod.Annotations[key]; present {
		change.Was = &was
	}
	p.record.Edits = append(p.record.Edits, change)
	metav1.SetMetaDataAnnotation(&p.pod.ObjectMeta, key, text)
}

// revert leaves alone a container that somebody else has moved back.
func (m move) revert(pod *corev1.Pod) {
	from, to := podspec.Index(pod.Spec.Containers, m.Container), podspec.Index(pod.Spec.Containers, m.WasAfter)
	if from >= 0 && from < to {
		moved := pod.Spec.Containers[from]
		pod.Spec.Containers = slices.Insert(slices.Delete(pod.Spec.Containers, from, from+1), to, moved)
	}
}

// revert leaves alone what somebody else has changed since.
func (e edit) revert(pod *corev1.Pod) {
	if e.Annotation != "" && pod.Annotations[e.Annotation] == e.Now {
		delete(pod.Annotations, e.Annotation)
		if e.Was != nil {
			pod.Annotations[e.Annotation] = *e.Was
		}
	}
	if c := podspec.Find(pod.Spec.InitContainers, e.InitContainer); c != nil && e.Was != nil {
		if word := wordAt(c, e.Word); word != nil && *word == e.Now {
			*word = *e.Was
		}
	}
}

// wordAt counts through command, and then args. It returns nil past their end.
func wordAt(c *corev1.Container, index int) *string {
	switch {
	case index < 0 || index >= len(c.Command)+len(c.Args):
		return nil
	case index < len(c.Command):
		return &c.Command[index]
	}
	return &c.Args[index-len(c.Command)]
}
