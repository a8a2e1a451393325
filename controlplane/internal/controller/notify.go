package controller

import (
	"context"
	"slices"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const (
	// statusLag is the time that a kubelet gets to report a container that it started just before a deletion.
	statusLag = 2 * time.Second
	// notifyRetries is small, because a lost notice only makes a deletion slow.
	notifyRetries = 8
)

// notify tells a sidecar's initd of a deletion, and of each container that has gone. That stops nothing, so no opt-out applies.
func (c *Controller) notify(ctx context.Context, t task, pod *policy.Pod) {
	listeners := pod.Listeners()
	i := policy.IndexOf(listeners, t.container)
	if i < 0 {
		c.forget(t)
		return
	}
	state := c.progressOf(t, pod, listeners[i])
	defer func() { c.progress.put(t, state) }()

	if pod.Deleting && state.deletingSince.IsZero() {
		state.deletingSince = time.Now()
		c.queue.Forget(t)
	}
	settled := pod.Deleting && time.Since(state.deletingSince) >= statusLag
	if pod.Deleting && !settled {
		c.queue.AddAfter(t, statusLag-time.Since(state.deletingSince))
	}
	retry := func(what string) {
		c.Log.Debug().Stringer("pod", t.pod).Msgf("cannot tell %s that %s", t.container, what)
		if c.queue.NumRequeues(t) < notifyRetries {
			c.queue.AddRateLimited(t)
		}
	}
	if pod.Deleting && listeners[i].FailsOnSIGTERM() && !state.toldOfDeletion {
		if c.Sender.TellDeleted(ctx, pod, listeners[i]) != nil {
			retry("its pod is being deleted")
			return
		}
		state.toldOfDeletion = true
	}
	for _, name := range policy.Names(pod.Gone(settled)) {
		if slices.Contains(state.told, name) {
			continue
		}
		if failure := c.Sender.TellEnded(ctx, pod, listeners[i], name); failure != nil {
			retry(name + " has ended")
			return
		}
		state.told = append(state.told, name)
	}
}
