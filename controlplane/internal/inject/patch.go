package inject

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Operation is one step of a JSON patch. We only add, and move whole containers, so fields that
// our API types do not know survive.
type Operation struct {
	Op    string          `json:"op"`
	From  string          `json:"from,omitempty"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

type patch struct {
	operations []Operation
}

// value is everything that we write into a pod.
type value interface {
	string | []string | map[string]string | corev1.Lifecycle | corev1.LifecycleHandler | element
}

type element interface {
	corev1.EnvVar | corev1.VolumeMount | corev1.Volume | corev1.Container
}

func add[V value](p *patch, path string, v V) {
	encoded, _ := json.Marshal(v) // cannot fail for these types
	p.operations = append(p.operations, Operation{Op: "add", Path: path, Value: encoded})
}

// insert adds to the list at path, at an index or at "-". It creates the list if it is empty.
func insert[E element](p *patch, path, position string, existing []E, v E) {
	if len(existing) == 0 && !p.added(path) {
		p.operations = append(p.operations, Operation{Op: "add", Path: path, Value: json.RawMessage("[]")})
	}
	add(p, path+"/"+position, v)
}

func (p *patch) added(path string) bool {
	return slices.ContainsFunc(p.operations, func(o Operation) bool { return o.Path == path })
}

// extend replaces one string of a list with a longer one.
func (p *patch) extend(path, text string) {
	add(p, path, text)
	p.operations[len(p.operations)-1].Op = "replace"
}

// EscapePath makes a key fit for the path of an Operation.
func EscapePath(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1")
}

func containerPath(index int) string { return fmt.Sprintf("/spec/containers/%d", index) }

func (p *plan) annotate(key, text string) {
	const path = "/metadata/annotations"
	if len(p.pod.Annotations) == 0 && !p.added(path) {
		add(&p.patch, path, map[string]string{})
	}
	add(&p.patch, path+"/"+EscapePath(key), text)
}

func (p *plan) setCommand(index int, command []string) {
	if !slices.Equal(p.pod.Spec.Containers[index].Command, command) {
		add(&p.patch, containerPath(index)+"/command", command)
	}
}

// exposeField goes last in the list, where it cannot change what a $(VAR) means.
func (p *plan) exposeField(index int, variable, field string) {
	env := p.pod.Spec.Containers[index].Env
	if !slices.ContainsFunc(env, func(e corev1.EnvVar) bool { return e.Name == variable }) {
		insert(&p.patch, containerPath(index)+"/env", "-", env, corev1.EnvVar{
			Name: variable, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: field}},
		})
	}
}

func (p *plan) mount(index int, mount corev1.VolumeMount) {
	mounts := p.pod.Spec.Containers[index].VolumeMounts
	if !slices.ContainsFunc(mounts, func(m corev1.VolumeMount) bool { return m.MountPath == mount.MountPath }) {
		insert(&p.patch, containerPath(index)+"/volumeMounts", "-", mounts, mount)
	}
}

// literal keeps the kubelet from expanding $(VAR) in words that did not come from the spec.
func literal(words ...string) []string {
	escaped := make([]string, len(words))
	for i, word := range words {
		escaped[i] = strings.ReplaceAll(word, "$", "$$")
	}
	return escaped
}
