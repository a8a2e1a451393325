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
