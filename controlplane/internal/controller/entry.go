package controller

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// entry is what the cache holds in place of a pod. It never changes.
type entry struct {
	pod             *policy.Pod
	resourceVersion string
	notes           []inject.Note
}

func (e *entry) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e *entry) DeepCopyObject() runtime.Object   { return e }

// GetObjectMeta builds the metadata on demand, since holding it would double the entry's size.
func (e *entry) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.pod.Namespace, Name: e.pod.Name, UID: e.pod.UID, ResourceVersion: e.resourceVersion}
}

func (c *Controller) summarize(pod *corev1.Pod) *entry {
	before := c.scopes.pod(cache.MetaObjectToName(pod))
	if before != nil && before.pod.UID != pod.UID {
		before = nil
	}
	// After a lost watch every pod is listed again. New entries for them all would double the cache.
	if before != nil && pod.ResourceVersion != "" && before.resourceVersion == pod.ResourceVersion {
		return before
	}
	e := &entry{resourceVersion: pod.ResourceVersion}
	if !c.guard.Run(pod.Namespace, pod.Name, func() { e.pod = policy.Summarize(pod, c.Profiles) }) {
		// With no containers, it has none to stop.
		e.pod = policy.Summarize(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}}, nil)
	}
	c.guard.Run(pod.Namespace, pod.Name, func() { e.notes = c.Notes(pod) }) // the pod can be ended without them
	return e
}
