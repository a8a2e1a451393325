package controller

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/report"
)

// hasFinished selects the pods that have left kubeapi.CanFinish. A field selector has no "or".
const hasFinished = "spec.restartPolicy!=Always,status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"

// watchFinished reads what each initd has reported, as its pod finishes. The informer cannot: when a pod
// leaves its selector, it is shown the version before. Nothing is listed or cached, so the pods that
// finished earlier cost nothing.
func (c *Controller) watchFinished(ctx context.Context, namespace string, informer cache.SharedIndexInformer) {
	if !cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
		return
	}
	source := &cache.ListWatch{WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		options.FieldSelector = hasFinished
		return c.Client.CoreV1().Pods(namespace).Watch(ctx, options)
	}}
	// The watcher reconnects by itself. It ends only if it is refused, or has fallen too far behind.
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		watcher, err := watchtools.NewRetryWatcherWithContext(ctx, informer.LastSyncResourceVersion(), source)
		if err != nil {
			c.Log.Debug().Err(err).Msg("cannot watch finished pods yet")
			return
		}
		defer watcher.Stop()
		for change := range watcher.ResultChan() {
			if pod, ok := change.Object.(*corev1.Pod); ok && change.Type == watch.Added {
				c.guard.Run(pod.Namespace, pod.Name, func() { c.recordReports(pod) })
			}
		}
	}, 5*time.Second)
}

func (c *Controller) recordReports(pod *corev1.Pod) {
	defaults, _ := c.defaultsIn(pod.Namespace)
	if defaults.LeftOut() {
		return
	}
	summary := policy.Summarize(pod, c.Profiles).WithDefaults(defaults)
	c.countIfEndedByCall(summary)
	var stoppedByInitd []string
	for _, status := range pod.Status.ContainerStatuses {
		for _, run := range []*corev1.ContainerStateTerminated{status.LastTerminationState.Terminated, status.State.Terminated} {
			if run == nil {
				continue
			}
			reported := report.Find(run.Message)
			list := c.eventsFor(summary, status.Name, reported)
			if reported.ByAnnotation {
				stoppedByInitd = append(stoppedByInitd, status.Name)
				list = append(list, c.stoppedByAnnotation(summary, status.Name, run.FinishedAt.Sub(summary.Due())))
			}
			for _, event := range list {
				event.Pod, event.Container, event.Occasion = summary, status.Name, policy.RunOf(run.ContainerID).String()
				c.Record(event)
			}
		}
	}
	c.recordEndings(summary, stoppedByInitd)
}

// stoppedByAnnotation is used only if initd's report says so. We may have written a token, and yet a call got there first.
func (c *Controller) stoppedByAnnotation(pod *policy.Pod, sidecar string, delay time.Duration) events.Event {
	return events.Event{
		Reason: reason.WorkloadEnded, Message: sidecar + " was stopped through the annotation " + names.Stop,
		Count: func() {
			c.countStop(pod, sidecar, metrics.RouteAnnotation)
			c.Metrics.StopDelay.Observe(max(0, delay.Seconds()))
		},
	}
}

func (c *Controller) eventsFor(pod *policy.Pod, sidecar string, r report.Report) (list []events.Event) {
	if r.FastPath {
		list = append(list, events.Event{
			Reason: reason.WorkloadEnded, Message: sidecar + " stopped by itself, on the workload's tombstones",
			Count: func() { c.countStop(pod, sidecar, metrics.RouteTombstone) },
		})
	}
	if r.Restarts > 0 {
		list = append(list, events.Event{
			Reason: reason.SidecarRestarted, Warning: true,
			Message: reason.SidecarRestarted.Say(sidecar, fmt.Sprint(r.Restarts), fmt.Sprint(r.LastCrash)),
			Count:   func() { c.Metrics.SidecarRestarts.Add(float64(r.Restarts)) },
		})
	}
	if r.Killed {
		list = append(list, events.Event{
			Reason: reason.SidecarKilled, Warning: true, Message: reason.SidecarKilled.Say(sidecar),
			Count: c.Metrics.SidecarKills.Inc,
		})
	} else if r.ExitCode != 0 {
		// Not a Warning, because many programs answer SIGTERM with 143.
		list = append(list, events.Event{
			Reason: reason.SidecarExitCode, Message: reason.SidecarExitCode.Say(sidecar, fmt.Sprint(r.ExitCode)),
			Count: c.Metrics.SidecarFailures.Inc,
		})
	}
	return list
}

// A pod counts as ended once it has finished, by the route of its last sidecar. One replica counts
// each stop, and that same replica counts the pod.

// callMemory is how long after a sidecar's grace its pod may finish, and still be counted.
const callMemory = 10 * time.Minute

// call is a gRPC call that stopped a sidecar. We must remember it, because the finished pod shows no trace of it.
type call struct {
	pod     types.UID
	sidecar string
}

func (c *Controller) rememberCall(pod *policy.Pod, sidecar policy.Container) {
	c.calls.Set(call{pod.UID, sidecar.Name}, true, pod.GraceFor(sidecar)+callMemory)
}

func (c *Controller) countIfEndedByCall(finished *policy.Pod) {
	if _, called := c.calls.Get(call{finished.UID, finished.LastSidecar()}); called {
		c.Metrics.PodsEnded.WithLabelValues(metrics.RouteCall).Inc()
	}
	for _, sidecar := range finished.Sidecars() {
		c.calls.Delete(call{finished.UID, sidecar.Name})
	}
}

// countStop counts a stop by any route but the call. Only the finished pod shows that such a route has worked.
func (c *Controller) countStop(finished *policy.Pod, sidecar, route string) {
	c.Metrics.Stops.WithLabelValues(route, metrics.ResultStopped).Inc()
	if sidecar == finished.LastSidecar() {
		c.Metrics.PodsEnded.WithLabelValues(route).Inc()
	}
}
