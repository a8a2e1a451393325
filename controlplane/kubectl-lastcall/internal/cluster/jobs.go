package cluster

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/kubeapi"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// EachJob visits the Jobs a page at a time.
func (c *Cluster) EachJob(ctx context.Context, namespace, labels string, visit func(*batchv1.Job)) error {
	_, err := kubeapi.Each(ctx, c.BatchV1().Jobs(namespace).List, metav1.ListOptions{LabelSelector: labels}, visit)
	return err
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
	_, err = kubeapi.EachPod(ctx, c.CoreV1().Pods(namespace), metav1.FormatLabelSelector(object.Spec.Selector), func(pod *corev1.Pod) {
		summary, _ := c.Summarize(ctx, pod) // the caller has had that error already
		job.Pods = append(job.Pods, summary)
	})
	if err != nil {
		return nil, err
	}
	return &job, nil
}
