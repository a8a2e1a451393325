// Package cluster is the CLI's connection to a cluster, and what it may see there of Lastcall's installation.
package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/lastcall/lastcall/controlplane/internal/config"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/token"
)

// Cluster is a connection.
type Cluster struct {
	kubernetes.Interface
	server *rest.Config
	// Home is Lastcall's own namespace, and Namespace the one from -n or the context.
	Home, Namespace string

	// Deployment, Config and Image are unset if DeploymentErr is set.
	Deployment    *appsv1.Deployment
	Config        *config.Config
	Image         string
	DeploymentErr error
	// Profiles are only the built-in ones if ProfilesErr is set.
	Profiles    profile.Set
	ProfilesErr error

	// installedIn is set if Lastcall is not in Home, but somewhere else.
	installedIn string

	mu         sync.Mutex
	namespaces map[string]namespaceLookup
}

// Connect fails only if there is no cluster to talk to. Lastcall need not be installed or visible.
func Connect(ctx context.Context, server *rest.Config, home, namespace string) (*Cluster, error) {
	server.QPS, server.Burst = 50, 100
	server.Dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	server.WarningHandler = rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(server)
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		Interface: client, server: server, Home: home, Namespace: namespace,
		Profiles: profile.Builtin(), namespaces: map[string]namespaceLookup{},
	}

	deployment, err := c.AppsV1().Deployments(home).Get(ctx, installation.Controlplane, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		c.DeploymentErr, c.installedIn = err, c.findOtherHome(ctx)
	case apierrors.IsForbidden(err):
		c.DeploymentErr = err
	case err != nil:
		return nil, err
	default:
		c.readConfig(deployment)
		c.findImages(ctx)
	}
	c.readProfiles(ctx)
	return c, nil
}

// findOtherHome returns "" unless the caller can see that Lastcall runs in another namespace.
func (c *Cluster) findOtherHome(ctx context.Context) string {
	binding, err := c.RbacV1().ClusterRoleBindings().Get(ctx, installation.ClusterRoleBinding, metav1.GetOptions{})
	if err != nil || len(binding.Subjects) == 0 || binding.Subjects[0].Namespace == c.Home {
		return ""
	}
	return binding.Subjects[0].Namespace
}

func (c *Cluster) readConfig(deployment *appsv1.Deployment) {
	c.Deployment, c.Config = deployment, &config.Config{}
	flags := c.Config.Flags()
	flags.ParseErrorsAllowlist.UnknownFlags = true // the controlplane may be newer than we are
	if container := podspec.Find(deployment.Spec.Template.Spec.Containers, installation.Controlplane); container != nil {
		args := make([]string, len(container.Args))
		for i, arg := range container.Args {
			args[i] = strings.ReplaceAll(arg, "$$", "$") // as the kubelet does
		}
		_ = flags.Parse(args) // if these are wrong it does not start, which `check` reports
		c.Image = container.Image
	}
}

// findImages works them out as the controlplane does.
func (c *Cluster) findImages(ctx context.Context) {
	if c.Config.ReplicaSet == "" {
		return
	}
	var exitDigest string
	if strings.Contains(c.Image, "@") {
		if published, err := c.CoreV1().ConfigMaps(c.Home).Get(ctx, installation.PublicKeysConfigMap, metav1.GetOptions{}); err == nil {
			exitDigest = published.Data[installation.ExitDigestField]
		}
	}
	c.Config.TakeImages(c.Image, exitDigest, c.Deployment.Spec.Template.Spec.ImagePullSecrets...)
}

func (c *Cluster) readProfiles(ctx context.Context) {
	configMap, err := c.CoreV1().ConfigMaps(c.Home).Get(ctx, installation.ProfilesConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && c.Deployment == nil {
		return
	}
	if err != nil {
		c.ProfilesErr = err
		return
	}
	profiles, err := profile.Load(strings.NewReader(configMap.Data[installation.ProfilesField]))
	if err != nil {
		c.ProfilesErr = err
		return
	}
	c.Profiles = profiles
}

// NotInstalled reports whether Home is known to hold no controlplane.
func (c *Cluster) NotInstalled() bool { return apierrors.IsNotFound(c.DeploymentErr) }

// Settings are the installation's or, with none, those that install.yaml would bring.
func (c *Cluster) Settings() *config.Config {
	if c.Config == nil {
		return config.Shipped()
	}
	return c.Config
}

// Watches reports whether the installation acts in a namespace, as far as its list of namespaces goes.
func (c *Cluster) Watches(namespace string) bool {
	listed := c.Settings().WatchNamespaces
	return len(listed) == 0 || slices.Contains(listed, namespace)
}

// PublicKeys returns the keys that the controlplane has published, newest first.
func (c *Cluster) PublicKeys(ctx context.Context) ([]token.PublicKey, error) {
	configMap, err := c.CoreV1().ConfigMaps(c.Home).Get(ctx, installation.PublicKeysConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("namespace %s has no public keys: is Lastcall installed there, and has it started?", c.Home)
	} else if err != nil {
		return nil, err
	}
	keys, err := token.ParseKeys(configMap.Data[installation.PublicKeysField])
	if err == nil && len(keys) == 0 {
		err = fmt.Errorf("the ConfigMap %s is empty", installation.PublicKeysConfigMap)
	}
	return keys, err
}

// HasNativeSidecars reports whether the installation may make sidecars native.
func (c *Cluster) HasNativeSidecars() (bool, error) {
	server, err := c.Discovery().ServerVersion()
	if err != nil {
		return false, err
	}
	return c.Settings().NativeSidecars.On(server.GitVersion)
}
