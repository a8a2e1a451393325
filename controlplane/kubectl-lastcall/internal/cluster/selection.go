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

// Selection is which pods a command is about: those that it names, or else those that can finish.
type Selection struct {
	Pods, Jobs    []string
	AllNamespaces bool
	Labels        string
}

// Named reports whether the user has named pods or Jobs.
func (s Selection) Named() bool { return len(s.Pods)+len(s.Jobs) > 0 }

// NamespaceOf is where to look for the selection.
func (c *Cluster) NamespaceOf(s Selection) string {
	if s.AllNamespaces {
		return metav1.NamespaceAll
	}
	return c.Namespace
}

// EachPod visits the pods a page at a time, so that a large cluster need not fit in memory.
func (c *Cluster) EachPod(ctx context.Context, s Selection, visit func(*corev1.Pod)) error {
	pods := c.CoreV1().Pods(c.NamespaceOf(s))
	if !s.Named() {
		_, err := kubeapi.EachPod(ctx, pods, s.Labels, visit)
		return err
	}
	for _, name := range s.Pods {
		pod, err := pods.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		visit(pod)
	}
	for _, name := range s.Jobs {
		job, err := c.BatchV1().Jobs(c.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if _, err := kubeapi.EachPod(ctx, pods, metav1.FormatLabelSelector(job.Spec.Selector), visit); err != nil {
			return err
		}
	}
	return nil
}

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
