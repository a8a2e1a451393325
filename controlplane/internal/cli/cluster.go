package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/lastcall/lastcall/controlplane/internal/config"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/proto/token"
)

// cluster is a connection, and what the caller may see of Lastcall's installation.
type cluster struct {
	kubernetes.Interface
	config *rest.Config
	home   string
	// namespace is the one from -n or the context.
	namespace string

	// deployment, settings and image are unset if deploymentErr is set.
	deployment    *appsv1.Deployment
	settings      *config.Config
	image         string
	deploymentErr error
	// profiles are only the built-in ones if profilesErr is set.
	profiles    profile.Set
	profilesErr error
	defaults    map[string]policy.Defaults
}

// connect fails only if there is no cluster to talk to. Lastcall need not be installed or visible.
func (a *app) connect(ctx context.Context) (*cluster, error) {
	loader := a.kube.ToRawKubeConfigLoader()
	// kubectl would fall back on localhost:8080, which only makes for a confusing error.
	if raw, err := loader.RawConfig(); err == nil && len(raw.Clusters) == 0 && *a.kube.APIServer == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil, errors.New("no cluster is configured: set KUBECONFIG or use --kubeconfig")
	}
	server, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	server.QPS, server.Burst = 50, 100
	server.Dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	server.WarningHandler = rest.NoWarnings{}
	c := &cluster{config: server, home: a.home, profiles: profile.Builtin(), defaults: map[string]policy.Defaults{}}
	if c.namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	if c.Interface, err = kubernetes.NewForConfig(server); err != nil {
		return nil, err
	}

	deployment, err := c.AppsV1().Deployments(c.home).Get(ctx, installation.Controlplane, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		c.deploymentErr = err
	case err != nil:
		return nil, err
	default:
		c.readSettings(deployment)
	}
	c.readProfiles(ctx)
	return c, nil
}

func (c *cluster) readSettings(deployment *appsv1.Deployment) {
	c.deployment, c.settings = deployment, &config.Config{}
	flags := c.settings.Flags()
	flags.ParseErrorsAllowlist.UnknownFlags = true // the controlplane may be newer than we are
	for _, container := range deployment.Spec.Template.Spec.Containers {
		if container.Name == installation.Controlplane {
			args := make([]string, len(container.Args))
			for i, arg := range container.Args {
				args[i] = strings.ReplaceAll(arg, "$$", "$") // as the kubelet does
			}
			_ = flags.Parse(args) // if these are wrong it does not start, which `check` reports
			c.image = container.Image
		}
	}
}

func (c *cluster) readProfiles(ctx context.Context) {
	configMap, err := c.CoreV1().ConfigMaps(c.home).Get(ctx, installation.ProfilesConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return
	}
	var profiles profile.Set
	if err == nil {
		profiles, err = profile.Load(strings.NewReader(configMap.Data[installation.ProfilesField]))
	}
	if c.profilesErr = err; err == nil {
		c.profiles = profiles
	}
}

func (c *cluster) notInstalled() bool { return apierrors.IsNotFound(c.deploymentErr) }

func (c *cluster) publicKeys(ctx context.Context) ([]token.PublicKey, error) {
	configMap, err := c.CoreV1().ConfigMaps(c.home).Get(ctx, installation.PublicKeysConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("namespace %s has no public keys: is Lastcall installed there, and has it started?", c.home)
	} else if err != nil {
		return nil, err
	}
	keys, err := token.ParseKeys(configMap.Data[installation.PublicKeysField])
	if err == nil && len(keys) == 0 {
		err = fmt.Errorf("the ConfigMap %s is empty", installation.PublicKeysConfigMap)
	}
	return keys, err
}

// defaultsIn returns as much of a namespace's defaults as the caller may read.
func (c *cluster) defaultsIn(ctx context.Context, name string) policy.Defaults {
	if defaults, known := c.defaults[name]; known {
		return defaults
	}
	var installed policy.Cluster
	if c.settings != nil {
		installed = c.settings.Cluster
	}
	c.defaults[name] = policy.Defaults{Cluster: installed.Defaults}
	if namespace, err := c.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err == nil {
		c.defaults[name] = installed.DefaultsIn(namespace)
	}
	return c.defaults[name]
}

// summarize sees a pod as the controller does.
func (c *cluster) summarize(ctx context.Context, pod *corev1.Pod) *policy.Pod {
	return policy.Summarize(pod, c.profiles).WithDefaults(c.defaultsIn(ctx, pod.Namespace))
}

// hasNativeSidecars reports whether the installation may make sidecars native.
func (c *cluster) hasNativeSidecars() (bool, error) {
	server, err := c.Discovery().ServerVersion()
	if err != nil {
		return false, err
	}
	return c.settings.NativeSidecars.On(server.GitVersion)
}
