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

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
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

// containerList is one of a pod's two lists, as the patch so far leaves it.
type containerList struct {
	path  string
	items []*corev1.Container
	// settled counts the first items, which are as they should be.
	settled int
}

func newContainerList(path string, containers []corev1.Container) *containerList {
	list := &containerList{path: path}
	for i := range containers {
		list.items = append(list.items, &containers[i])
	}
	return list
}

// unsettled returns the index of the container with that name, or -1.
func (l *containerList) unsettled(name string) int {
	for i := l.settled; i < len(l.items); i++ {
		if l.items[i].Name == name {
			return i
		}
	}
	return -1
}

func (p *patch) diffContainerLists(before, after *corev1.PodSpec) {
	inits := newContainerList("/spec/initContainers", before.InitContainers)
	ordinary := newContainerList("/spec/containers", before.Containers)
	if len(before.InitContainers) == 0 && len(after.InitContainers) > 0 {
		add(p, inits.path, []corev1.Container{})
	}

	wantedInits, installerAt := keepInstallerInPlace(before.InitContainers, after.InitContainers)
	for i, c := range slices.Backward(before.InitContainers) {
		outdated := isInstaller(c) && i != installerAt
		if outdated || isReplaced(c.Name, before, after) {
			p.remove(index(inits.path, i))
			inits.items = slices.Delete(inits.items, i, i+1)
		}
	}
	p.settle(inits, ordinary, wantedInits)
	p.settle(ordinary, inits, after.Containers)

	if len(before.InitContainers) > 0 && len(after.InitContainers) == 0 {
		p.remove(inits.path)
	}
}

// keepInstallerInPlace leaves our init container behind any that other webhooks have put before it.
// It also returns where that is, or -1 if the pod has none that can stay.
func keepInstallerInPlace(before, after []corev1.Container) ([]corev1.Container, int) {
	if len(after) == 0 || !isInstaller(after[0]) {
		return after, -1
	}
	at := slices.IndexFunc(before, func(c corev1.Container) bool { return isInstaller(c) && equality.Semantic.DeepEqual(c, after[0]) })
	if at <= 0 {
		return after, at
	}
	return slices.Insert(slices.Clone(after[1:]), min(at, len(after)-1), after[0]), at
}

// isReplaced reports whether an init container gives way to an ordinary one of the same name. See undoNative.
func isReplaced(name string, before, after *corev1.PodSpec) bool {
	inBoth := func(spec *corev1.PodSpec) bool {
		return podspec.Find(spec.Containers, name) != nil && podspec.Find(spec.InitContainers, name) != nil
	}
	return inBoth(before) && !inBoth(after)
}

// settle brings each wanted container to its place in list, from wherever it is.
func (p *patch) settle(list, other *containerList, wanted []corev1.Container) {
	for to := range wanted {
		source, from := list, list.unsettled(wanted[to].Name)
		if from < 0 {
			source, from = other, other.unsettled(wanted[to].Name)
		}
		if from < 0 {
			add(p, index(list.path, to), wanted[to])
			list.items = slices.Insert(list.items, to, &wanted[to])
		} else if source != list || from != to {
			*p = append(*p, Operation{Op: "move", From: index(source.path, from), Path: index(list.path, to)})
			moved := source.items[from]
			source.items = slices.Delete(source.items, from, from+1)
			list.items = slices.Insert(list.items, to, moved)
		}
		p.diffContainer(index(list.path, to), list.items[to], &wanted[to])
		list.settled++
	}
}

func (p *patch) diffContainer(path string, before, after *corev1.Container) {
	p.diffWords(path+"/command", before.Command, after.Command)
	p.diffWords(path+"/args", before.Args, after.Args)
	diffList(p, path+"/env", before.Env, after.Env)
	diffList(p, path+"/volumeMounts", before.VolumeMounts, after.VolumeMounts)
	diffField(p, path+"/restartPolicy", before.RestartPolicy, after.RestartPolicy)
	diffField(p, path+"/startupProbe", before.StartupProbe, after.StartupProbe)
	if before.Lifecycle == nil || after.Lifecycle == nil {
		diffField(p, path+"/lifecycle", before.Lifecycle, after.Lifecycle)
		return
	}
	diffField(p, path+"/lifecycle/postStart", before.Lifecycle.PostStart, after.Lifecycle.PostStart)
	diffField(p, path+"/lifecycle/preStop", before.Lifecycle.PreStop, after.Lifecycle.PreStop)
}
