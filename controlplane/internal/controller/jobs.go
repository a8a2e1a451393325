package controller

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const (
	// jobLifetime spares the API server a request for each pod of a large Job.
	jobLifetime = time.Second
	jobTimeout  = 10 * time.Second
)

// jobOf reads a pod's Job. Jobs are not watched, because few of them matter, and only for a moment.
func (c *Controller) jobOf(ctx context.Context, pod *policy.Pod) (*policy.Job, error) {
	name := cache.NewObjectName(pod.Namespace, pod.Job())
	cached, found := c.jobs.Get(name)
	if !found {
		ctx, cancel := context.WithTimeout(ctx, jobTimeout)
		defer cancel()
		switch object, err := c.Jobs.Jobs(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err):
			cached = policy.Job{Gone: true}
		case err != nil:
			return nil, err
		default:
			cached = policy.SummarizeJob(object)
		}
		c.jobs.Set(name, cached, jobLifetime)
	}
	job := cached.(policy.Job)
	job.Pods = c.podsOfJob(pod)
	return &job, nil
}

// jobOfFailed returns nil unless the pod's work has failed, and its Job is known. A stop must not wait long for that.
func (c *Controller) jobOfFailed(ctx context.Context, pod *policy.Pod) *policy.Job {
	switch {
	case !pod.WorkHasFailed():
		return nil
	case pod.Job() == "":
		return &policy.Job{}
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	job, _ := c.jobOf(ctx, pod)
	return job
}

// podsOfJob is empty unless restarts count against the pod's Job.
func (c *Controller) podsOfJob(pod *policy.Pod) (pods []*policy.Pod) {
	defaults, _ := c.defaultsIn(pod.Namespace)
	for _, e := range c.scopes.podsOfJob(pod.Namespace, pod.RestartingJob()) {
		pods = append(pods, e.pod.WithDefaults(defaults))
	}
	return pods
}

// queueNextInLine plans for the pod whose turn it is, since the pods of an OnFailure Job get the exit image one at a time.
func (c *Controller) queueNextInLine(pod *policy.Pod) {
	mayLackInitd := func(sidecar policy.Container) bool { return sidecar.Sidecar.Initd != policy.InjectedInitd }
	if pod.RestartingJob() == "" || !pod.WorkIsDone() || !slices.ContainsFunc(pod.Sidecars(), mayLackInitd) {
		return
	}
	if next := policy.FirstInLine(c.podsOfJob(pod)); next != nil {
		c.plans.Add(planOf(cache.NewObjectName(next.Namespace, next.Name)))
	}
}
