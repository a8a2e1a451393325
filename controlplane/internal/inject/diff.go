package inject

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Operation is one step of a JSON patch.
type Operation struct {
	Op    string          `json:"op"`
	From  string          `json:"from,omitempty"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// EscapePath makes a key fit for the path of an Operation.
func EscapePath(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1")
}

type patch []Operation

// diff compares only the fields that injection edits. It writes nothing whole that is not ours, and
// moves containers as they are, so fields that our API types do not know survive.
func diff(before, after *corev1.Pod) []Operation {
	if before == after {
		return nil
	}
	var p patch
	p.diffMap("/metadata/annotations", before.Annotations, after.Annotations)
	p.diffMap("/metadata/labels", before.Labels, after.Labels)
	p.diffContainerLists(&before.Spec, &after.Spec)
	diffList(&p, "/spec/imagePullSecrets", before.Spec.ImagePullSecrets, after.Spec.ImagePullSecrets)
	diffList(&p, "/spec/volumes", before.Spec.Volumes, after.Spec.Volumes)
	return p
}

func (p *patch) diffMap(path string, before, after map[string]string) {
	switch {
	case maps.Equal(before, after):
		return
	case len(before) == 0:
		add(p, path, after)
		return
	case len(after) == 0:
		p.remove(path)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, kept := after[key]; !kept {
			p.remove(path + "/" + EscapePath(key))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if was, present := before[key]; !present || was != after[key] {
			add(p, path+"/"+EscapePath(key), after[key])
		}
	}
}

func (p *patch) diffWords(path string, before, after []string) {
	switch {
	case slices.Equal(before, after):
		return
	case len(after) == 0:
		p.remove(path)
	default:
		add(p, path, after)
	}
}

// diffField writes a field whole, or removes it.
func diffField[F field](p *patch, path string, before, after *F) {
	switch {
	case reflect.DeepEqual(before, after):
		return
	case after == nil:
		p.remove(path)
	default:
		add(p, path, *after)
	}
}

type field interface {
	corev1.Lifecycle | corev1.LifecycleHandler | corev1.Probe | corev1.ContainerRestartPolicy
}

// diffList is for lists that injection takes from and appends to. An element that would be taken out
// only to be appended stays where it is, so that a second pass has nothing to do.
func diffList[E element](p *patch, path string, before, after []E) {
	switch {
	case len(before) == 0 && len(after) > 0:
		add(p, path, after)
		return
	case len(before) > 0 && len(after) == 0:
		p.remove(path)
		return
	}
	var gone []int
	appended := after
	for i := range before {
		if len(appended) > 0 && reflect.DeepEqual(before[i], appended[0]) {
			appended = appended[1:]
		} else {
			gone = append(gone, i)
		}
	}
	appended = slices.Clone(appended)
	for _, i := range slices.Backward(gone) {
		if again := slices.IndexFunc(appended, func(e E) bool { return reflect.DeepEqual(e, before[i]) }); again >= 0 {
			appended = slices.Delete(appended, again, again+1)
		} else {
			p.remove(index(path, i))
		}
	}
	for _, e := range appended {
		add(p, path+"/-", e)
	}
}

type element interface {
	corev1.EnvVar | corev1.VolumeMount | corev1.Volume | corev1.LocalObjectReference
}

// add also replaces a field that is there.
func add[V any](p *patch, path string, value V) {
	encoded, _ := json.Marshal(value) // cannot fail for API types
	*p = append(*p, Operation{Op: "add", Path: path, Value: encoded})
}

func (p *patch) remove(path string) { *p = append(*p, Operation{Op: "remove", Path: path}) }

func index(path string, i int) string { return fmt.Sprintf("%s/%d", path, i) }
