package cluster

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podlist"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const jobsPerPage = 200

// EachJob visits the Jobs a page at a time.
func (c *Cluster) EachJob(ctx context.Context, namespace, labels string, visit func(*batchv1.Job)) error {
	options := metav1.ListOptions{LabelSelector: labels, Limit: jobsPerPage}
	for {
		page, err := c.BatchV1().Jobs(namespace).List(ctx, options)
		if err != nil {
			return err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if page.Continue == "" {
			return nil
		}
		options.Continue = page.Continue
	}
}

// ReadJob returns what the plan needs of a Job.
func (c *Cluster) ReadJob(ctx context.Context, namespace, name string, withPods bool) (*policy.Job, error) {
	object, err := c.BatchV1().Jobs(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &policy.Job{Gone: true}, nil
	} else if err != nil {
		return nil, err
	}
	job := policy.SummarizeJob(object)
	if !withPods {
		return &job, nil
	}
	_, err = podlist.Each(ctx, c.CoreV1().Pods(namespace), metav1.FormatLabelSelector(object.Spec.Selector), func(pod *corev1.Pod) {
		summary, _ := c.Summarize(ctx, pod) // the caller has had that error already
		job.Pods = append(job.Pods, summary)
	})
	if err != nil {
		return nil, err
	}
	return &job, nil
}
