package controller

import (
	"context"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/kubeapi"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// jobIndex holds only the pods whose restarts count against their Job.
const jobIndex = "job"

func jobOf(object any) ([]string, error) {
	if e, ok := object.(*entry); ok && e.pod.RestartingJob() != "" {
		return []string{cache.NewObjectName(e.pod.Namespace, e.pod.RestartingJob()).String()}, nil
	}
	return nil, nil
}

// pullIndex holds, by namespace, only the pods that cannot pull the image with initd.
const pullIndex = "pull"

func failsToPull(object any) ([]string, error) {
	cannotPull := func(note inject.Note) bool { return note.Reason == reason.CannotPullInitd }
	if e, ok := object.(*entry); ok && !e.pod.Deleting && (slices.ContainsFunc(e.notes, cannotPull) || e.pod.CannotPullSignal()) {
		return []string{e.pod.Namespace}, nil
	}
	return nil, nil
}

// scope is the informers for one namespace, or for all.
type scope struct {
	pods, namespaces *informer
}

// informer also knows whether the API server refused its latest request.
type informer struct {
	cache.SharedIndexInformer
	forbidden atomic.Bool
}

func newInformer(client Client, source cache.ListWatch, kind runtime.Object, indexers cache.Indexers) *informer {
	i := &informer{}
	i.SharedIndexInformer = cache.NewSharedIndexInformer(cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := source.ListWithContextFunc(ctx, options)
			i.forbidden.Store(apierrors.IsForbidden(err))
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			watcher, err := source.WatchFuncWithContext(ctx, options)
			i.forbidden.Store(apierrors.IsForbidden(err))
			return watcher, err
		},
	}, client), kind, 0, indexers)
	return i
}

// forbidden reports whether we may not read the namespace. That includes a deleted one, since our Role goes with it.
func (s scope) forbidden() bool { return s.pods.forbidden.Load() || s.namespaces.forbidden.Load() }

func newScope(client Client, namespace string, summarize func(*corev1.Pod) *entry) scope {
	pods := newInformer(client, cache.ListWatch{
		// This is for API servers that cannot stream a list. It summarizes each page as it comes,
		// where client-go's own list would first hold every pod in full.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (_ runtime.Object, err error) {
			list := &metainternal.List{}
			list.ResourceVersion, err = kubeapi.EachPod(ctx, client.CoreV1().Pods(namespace), "", func(pod *corev1.Pod) {
				list.Items = append(list.Items, summarize(pod))
			})
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = kubeapi.CanFinish
			return client.CoreV1().Pods(namespace).Watch(ctx, options)
		},
	}, &corev1.Pod{}, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc, jobIndex: jobOf, pullIndex: failsToPull})
	_ = pods.SetTransform(func(object any) (any, error) { // fails only once started
		if pod, ok := object.(*corev1.Pod); ok {
			return summarize(pod), nil
		}
		return object, nil
	})

	var only string
	if namespace != metav1.NamespaceAll {
		only = "metadata.name=" + namespace
	}
	namespaces := newInformer(client, cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = only
			return client.CoreV1().Namespaces().List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = only
			return client.CoreV1().Namespaces().Watch(ctx, options)
		},
	}, &corev1.Namespace{}, nil)
	_ = namespaces.SetTransform(func(object any) (any, error) {
		if namespace, ok := object.(*corev1.Namespace); ok {
			namespace.Annotations, namespace.ManagedFields = policy.Ours(&namespace.ObjectMeta), nil
		}
		return object, nil
	})
	return scope{pods, namespaces}
}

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
