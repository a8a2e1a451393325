package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// scopes maps a namespace to its informers. The empty key stands for all of them.
type scopes map[string]scope

func (s scopes) of(namespace string) (scope, bool) {
	if all, ok := s[metav1.NamespaceAll]; ok {
		return all, true
	}
	one, ok := s[namespace]
	return one, ok
}

func (s scopes) run(ctx context.Context) {
	for _, one := range s {
		go one.namespaces.RunWithContext(ctx)
		go func() {
			// A pod's notes depend on its namespace.
			if cache.WaitFor(ctx, "", one.namespaces.HasSyncedChecker()) {
				one.pods.RunWithContext(ctx)
			}
		}()
	}
}

// all reports whether something holds for every scope. It skips a listed namespace that we may not read.
func (s scopes) all(holds func(scope) bool) bool {
	for namespace, one := range s {
		if namespace != metav1.NamespaceAll && one.forbidden() {
			continue
		}
		if !holds(one) {
			return false
		}
	}
	return true
}

// pod returns nil for a pod that is gone, or final.
func (s scopes) pod(name cache.ObjectName) *entry {
	one, _ := s.of(name.Namespace)
	object, _, _ := one.pods.GetStore().GetByKey(name.String())
	found, _ := object.(*entry)
	return found
}

func (s scopes) podsOfJob(namespace, job string) (entries []*entry) {
	one, _ := s.of(namespace)
	objects, _ := one.pods.GetIndexer().ByIndex(jobIndex, cache.NewObjectName(namespace, job).String())
	for _, object := range objects {
		entries = append(entries, object.(*entry))
	}
	return entries
}

// namespace returns nil for one that we have not seen yet, or do not watch.
func (s scopes) namespace(name string) *corev1.Namespace {
	one, ok := s.of(name)
	if !ok {
		return nil
	}
	object, _, _ := one.namespaces.GetStore().GetByKey(name)
	found, _ := object.(*corev1.Namespace)
	return found
}
