package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

type namespaceLookup struct {
	defaults policy.Defaults
	err      error
}

// Summarize sees a pod as the controller does. With an error it still returns its best guess, which
// may miss an opt-out, or take the workload for a sidecar.
func (c *Cluster) Summarize(ctx context.Context, pod *corev1.Pod) (*policy.Pod, error) {
	defaults, err := c.DefaultsIn(ctx, pod.Namespace)
	return policy.Summarize(pod, c.Profiles).WithDefaults(defaults), err
}

// DefaultsIn returns as much as the caller may read of a namespace's defaults. The error names all else that
// the controller would know.
func (c *Cluster) DefaultsIn(ctx context.Context, name string) (policy.Defaults, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lookup, known := c.namespaces[name]
	if !known {
		lookup = c.lookUp(ctx, name)
		c.namespaces[name] = lookup
	}
	return lookup.defaults, lookup.err
}

func (c *Cluster) lookUp(ctx context.Context, name string) namespaceLookup {
	var installed policy.Cluster
	if c.Config != nil {
		installed = c.Config.Cluster
	}
	namespace, err := c.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return namespaceLookup{installed.DefaultsIn(namespace), c.missing(name, nil)}
	}
	if apierrors.IsNotFound(err) { // a manifest may come before its namespace
		err = nil
	}
	return namespaceLookup{policy.Defaults{Cluster: installed.Defaults}, c.missing(name, err)}
}

func (c *Cluster) missing(namespace string, namespaceErr error) error {
	if c.installedIn != "" {
		return fmt.Errorf("the installation is not in namespace %s; use --lastcall-namespace %s", c.Home, c.installedIn)
	}
	var unread []string
	advice := ""
	note := func(what string, err error) {
		if apierrors.IsForbidden(err) {
			unread, advice = append(unread, what+" (forbidden)"), "; ask for the roles lastcall-reader"
		} else if err != nil {
			unread = append(unread, fmt.Sprintf("%s (%v)", what, err))
		}
	}
	if !c.NotInstalled() {
		note("Deployment "+c.Home+"/"+installation.Controlplane, c.DeploymentErr)
	}
	note("ConfigMap "+c.Home+"/"+installation.ProfilesConfigMap, c.ProfilesErr)
	note("namespace "+namespace, namespaceErr)
	if len(unread) == 0 {
		return nil
	}
	return fmt.Errorf("cannot read %s%s", strings.Join(unread, ", "), advice)
}

// Injector plans as the webhook does, or would.
func (c *Cluster) Injector() (injector inject.Injector, err error) {
	injector = c.Settings().Injector
	injector.Profiles, injector.Image = c.Profiles, cmp.Or(injector.Image, c.Image)
	injector.NativeSidecars, err = c.HasNativeSidecars()
	return injector, err
}
