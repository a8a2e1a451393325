package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/kubeapi"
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
