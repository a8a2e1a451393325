package inject

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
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
	p.diffAnnotations(before.Annotations, after.Annotations)
	p.diffInitContainers(before.Spec.InitContainers, after.Spec.InitContainers)
	p.diffContainers(before.Spec.Containers, after.Spec.Containers)
	diffList(&p, "/spec/volumes", before.Spec.Volumes, after.Spec.Volumes)
	return p
}

func (p *patch) diffAnnotations(before, after map[string]string) {
	const path = "/metadata/annotations"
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

// diffInitContainers relies on ours being the only one that comes or goes. It may stay where it is.
func (p *patch) diffInitContainers(before, after []corev1.Container) {
	const path = "/spec/initContainers"
	var installer *corev1.Container
	theirs := after
	if len(after) > 0 && isInstaller(after[0]) {
		installer, theirs = &after[0], after[1:]
	}
	switch {
	case len(before) == 0 && len(after) > 0:
		add(p, path, after)
		return
	case len(before) > 0 && len(after) == 0:
		p.remove(path)
		return
	}
	for i := range slices.Backward(before) {
		switch {
		case !isInstaller(before[i]):
			p.diffContainer(index(path, i), &before[i], &theirs[len(theirs)-1])
			theirs = theirs[:len(theirs)-1]
		case installer != nil && equality.Semantic.DeepEqual(&before[i], installer):
			installer = nil
		default:
			p.remove(index(path, i))
		}
	}
	if installer != nil {
		add(p, index(path, 0), *installer)
	}
}

// diffContainers relies on both lists having the same names.
func (p *patch) diffContainers(before, after []corev1.Container) {
	const path = "/spec/containers"
	current := make([]*corev1.Container, len(before))
	for i := range before {
		current[i] = &before[i]
	}
	for to := range after {
		from := to + slices.IndexFunc(current[to:], func(c *corev1.Container) bool { return c.Name == after[to].Name })
		if from != to {
			*p = append(*p, Operation{Op: "move", From: index(path, from), Path: index(path, to)})
			moved := current[from]
			copy(current[to+1:from+1], current[to:from])
			current[to] = moved
		}
		p.diffContainer(index(path, to), current[to], &after[to])
	}
}

func (p *patch) diffContainer(path string, before, after *corev1.Container) {
	p.diffWords(path+"/command", before.Command, after.Command)
	p.diffWords(path+"/args", before.Args, after.Args)
	diffList(p, path+"/env", before.Env, after.Env)
	diffList(p, path+"/volumeMounts", before.VolumeMounts, after.VolumeMounts)
	p.diffLifecycle(path+"/lifecycle", before.Lifecycle, after.Lifecycle)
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

func (p *patch) diffLifecycle(path string, before, after *corev1.Lifecycle) {
	switch {
	case reflect.DeepEqual(before, after):
		return
	case after == nil:
		p.remove(path)
	case before == nil:
		add(p, path, *after)
	default:
		p.diffHook(path+"/postStart", before.PostStart, after.PostStart)
		p.diffHook(path+"/preStop", before.PreStop, after.PreStop)
	}
}

func (p *patch) diffHook(path string, before, after *corev1.LifecycleHandler) {
	switch {
	case reflect.DeepEqual(before, after):
		return
	case after == nil:
		p.remove(path)
	default:
		add(p, path, *after)
	}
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
	corev1.EnvVar | corev1.VolumeMount | corev1.Volume
}

// add also replaces a field that is there.
func add[V any](p *patch, path string, value V) {
	encoded, _ := json.Marshal(value) // cannot fail for API types
	*p = append(*p, Operation{Op: "add", Path: path, Value: encoded})
}

func (p *patch) remove(path string) { *p = append(*p, Operation{Op: "remove", Path: path}) }

func index(path string, i int) string { return fmt.Sprintf("%s/%d", path, i) }
