// Package controller watches the pods that can finish, and acts on policy's verdict for each.
// Every replica does all of it: a stop is idempotent, so there is no leader and no failover.
package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/panics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

const (
	workers = 32
	// workerWait is how long a worker waits for one sidecar before it moves on to the next.
	workerWait = 25 * time.Millisecond

	firstRetry   = 100 * time.Millisecond
	longestRetry = 30 * time.Second
	// A sidecar that has not answered for slowRetriesAfter is called and annotated only at these intervals.
	slowRetriesAfter       = 10 * time.Minute
	slowCallInterval       = 5 * time.Minute
	slowAnnotationInterval = time.Hour
)

// Client is the part of the API that we use.
type Client interface {
	CoreV1() coreclient.CoreV1Interface
}

// Sender delivers stops.
type Sender interface {
	Call(ctx context.Context, pod *policy.Pod, job *policy.Job, sidecar policy.Container) (first bool, failure *delivery.Failure)
	Probe(ctx context.Context, pod *policy.Pod, sidecar policy.Container) *delivery.Failure
	TellEnded(ctx context.Context, pod *policy.Pod, sidecar policy.Container, ended string) *delivery.Failure
	TellDeleted(ctx context.Context, pod *policy.Pod, sidecar policy.Container) *delivery.Failure
	CanAnnotate(pod *policy.Pod, sidecar policy.Container) bool
	Annotate(ctx context.Context, pod *policy.Pod, job *policy.Job, sidecars []policy.Container) error
	Reannotate(ctx context.Context, pod *policy.Pod, job *policy.Job, sidecars []policy.Container) error
}

// Config is what a Controller works with.
type Config struct {
	Client Client
	// Namespaces limits the watch. Empty means all.
	Namespaces []string
	Profiles   profile.Set
	Cluster    policy.Cluster
	// Notes reads the webhook's messages from a pod. The webhook cannot record Events, because the pod does not exist yet.
	Notes   func(*corev1.Pod) []inject.Note
	DryRun  bool
	Planner policy.Planner

	Sender  Sender
	Patcher Patcher
	Jobs    batchclient.JobsGetter
	Record  func(events.Event)
	Metrics *metrics.Metrics
	Log     zerolog.Logger
}

// Controller stops the sidecars of finished pods.
type Controller struct {
	Config
	scopes   scopes
	queue    workqueue.TypedRateLimitingInterface[task]
	progress progressStore
	guard    panics.Guard
	calls    *utilcache.Expiring

	plans workqueue.TypedRateLimitingInterface[task]
	pacer *delivery.Pacer
	jobs  *utilcache.Expiring
}

// task is about one sidecar of a pod or, with no container, about the whole pod.
type task struct {
	pod       cache.ObjectName
	container string
	kind      taskKind
}

// taskKind is what is to be done.
type taskKind uint8

const (
	// stopTask calls a sidecar's initd.
	stopTask taskKind = iota
	// notesTask makes Events of the webhook's notes, and of unclear annotations.
	notesTask
	// notifyTask tells an initd of a deletion, or of another container's end.
	notifyTask
	// planTask ends the sidecars that have no initd.
	planTask
	// hangTask explains a hang that no other task does.
	hangTask
)

func stopOf(pod cache.ObjectName, sidecar policy.Container) task {
	return task{pod: pod, container: sidecar.Name, kind: stopTask}
}

func planOf(pod cache.ObjectName) task { return task{pod: pod, kind: planTask} }

func newQueue() workqueue.TypedRateLimitingInterface[task] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[task](firstRetry, longestRetry))
}

// New returns a controller that is not yet running.
func New(config Config) *Controller {
	c := &Controller{
		Config: config,
		scopes: scopes{},
		guard:  panics.Guard{Count: config.Metrics.Panics, Log: config.Log},
		queue:  newQueue(),
		calls:  utilcache.NewExpiring(),

		plans: newQueue(),
		pacer: delivery.NewPacer(),
		jobs:  utilcache.NewExpiring(),
	}
	if len(c.Namespaces) == 0 {
		c.Namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range c.Namespaces {
		one := newScope(c.Client, namespace, c.summarize)
		c.scopes[namespace] = one
		onChange(one.pods, c.enqueue)
		onChange(one.namespaces, func(namespace *corev1.Namespace) {
			entries, _ := one.pods.GetIndexer().ByIndex(cache.NamespaceIndex, namespace.Name)
			for _, e := range entries {
				c.enqueue(e.(*entry))
			}
		})
	}
	return c
}

// onChange calls handle with each version of an object that comes or goes.
func onChange[T *entry | *corev1.Namespace](informer cache.SharedIndexInformer, handle func(T)) {
	notify := func(object any) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		if typed, ok := object.(T); ok {
			handle(typed)
		}
	}
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{ // fails only once stopped
		AddFunc:    notify,
		UpdateFunc: func(before, after any) { notify(before); notify(after) },
		DeleteFunc: notify,
	})
}

func (c *Controller) enqueue(e *entry) {
	c.guard.Run(e.pod.Namespace, e.pod.Name, func() { c.addTasks(e) })
}

// addTasks skips sidecars with nothing to do or to forget, which is nearly all of them at any time.
func (c *Controller) addTasks(e *entry) {
	name := cache.NewObjectName(e.pod.Namespace, e.pod.Name)
	defaults, _ := c.defaultsIn(name.Namespace)
	pod := e.pod.WithDefaults(defaults)
	if len(pod.Annotations.Warnings)+len(e.notes) > 0 {
		c.queue.Add(task{pod: name, kind: notesTask})
	}
	verdict := policy.Decide(pod, time.Now())
	if pod.IsBeingReplaced() {
		c.recordEndings(pod, nil)
	}
	if verdict.IsDue() {
		c.plans.Add(planOf(name))
	}
	if c.hasHangToExplain(pod, verdict) {
		c.queue.Add(task{pod: name, kind: hangTask})
	}
	c.queueNextInLine(pod)
	if verdict.IsDue() || verdict.Reason == reason.Lingering {
		for _, sidecar := range pod.Sidecars() {
			c.queue.Add(stopOf(name, sidecar))
		}
	}
	if !pod.Deleting && len(pod.Gone(false)) == 0 {
		return
	}
	for _, listener := range policy.Names(pod.Listeners()) {
		if !slices.Contains(policy.Names(verdict.Stop()), listener) {
			c.queue.Add(task{pod: name, container: listener, kind: notifyTask})
		}
	}
}

// Run works until ctx ends, and then waits for the stops that are under way.
func (c *Controller) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	defer c.queue.ShutDown()
	defer c.plans.ShutDown()
	// The informers are not waited for, because one that is backing off can be slow to notice the end.
	c.scopes.run(ctx)
	// The workers need not wait for the caches, because a namespace yields no task until its own are filled.
	c.Log.Info().Bool("dryRun", c.DryRun).Msg("watching pods")
	for namespace, one := range c.scopes {
		go c.watchFinished(ctx, namespace, one.pods)
	}
	for range workers {
		group.Go(func() {
			for ctx.Err() == nil {
				c.startNext(context.WithoutCancel(ctx), &group)
			}
		})
	}
	for range planWorkers {
		group.Go(func() {
			// A plan must see all of a Job's pods, so it waits until they are listed.
			listed := func(context.Context) (bool, error) { return c.PodsListed(), nil }
			for wait.PollUntilContextCancel(ctx, firstRetry, true, listed) == nil && ctx.Err() == nil {
				c.planNext(context.WithoutCancel(ctx))
			}
		})
	}
	<-ctx.Done()
}

// startNext waits only a moment for its task. That paces the calls, and yet pods that do not answer cannot tie up the workers.
func (c *Controller) startNext(ctx context.Context, group *sync.WaitGroup) {
	next, shutDown := c.queue.Get()
	if shutDown {
		return
	}
	done := make(chan struct{})
	group.Go(func() {
		defer close(done)
		defer c.queue.Done(next)
		c.guard.Run(next.pod.Namespace, next.pod.Name, func() { c.sync(ctx, next) })
	})
	select {
	case <-done:
	case <-time.After(workerWait):
	}
}
