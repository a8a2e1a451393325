package controller

import (
	"context"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// lookUpTimeout is well within the time that the API server gives the webhook.
const lookUpTimeout = time.Second

// defaultsIn reports false for a namespace that has opted out, or that we have not seen and so may have.
func (c *Controller) defaultsIn(name string) (defaults policy.Defaults, inScope bool) {
	namespace := c.scopes.namespace(name)
	if namespace == nil {
		return policy.Defaults{}, false
	}
	defaults = c.Cluster.DefaultsIn(namespace)
	return defaults, !defaults.LeftOut()
}

// LookUpDefaults is for the webhook, which cannot try again later. A namespace and its first Job are often applied
// together, so the cache may be behind. It therefore asks the API server before it leaves a pod out.
func (c *Controller) LookUpDefaults(ctx context.Context, name string) policy.Defaults {
	if defaults, inScope := c.defaultsIn(name); inScope {
		return defaults
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	// Our role may list namespaces, but not get one.
	named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	if list, err := c.Client.CoreV1().Namespaces().List(ctx, named); err == nil && len(list.Items) == 1 {
		return c.Cluster.DefaultsIn(&list.Items[0])
	}
	if cached := c.scopes.namespace(name); cached != nil {
		return c.Cluster.DefaultsIn(cached)
	}
	return c.Cluster.DefaultsIn(&corev1.Namespace{})
}

// PodFailingToPull names a pod of the namespace that cannot pull the image with initd now, or returns "".
func (c *Controller) PodFailingToPull(namespace string) string {
	one, watched := c.scopes.of(namespace)
	if !watched {
		return ""
	}
	keys, _ := one.pods.GetIndexer().IndexKeys(pullIndex, namespace)
	if len(keys) == 0 {
		return ""
	}
	return path.Base(slices.Min(keys))
}
