package controller

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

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
