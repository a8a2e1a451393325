// Package config is the controlplane's command line. The CLI reads a Deployment's arguments with
// it too, and so sees an installation as the controlplane does.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const minCertificateLifetime = 15 * time.Second

// Config configures the controlplane.
type Config struct {
	Kubeconfig         string
	Namespace          string
	WatchNamespaces    []string
	ProfilesFile       string
	Cluster            policy.Cluster
	DryRun             bool
	ReplicaSet         string
	ExitImage          string
	ExcludedNamespaces []string
	HealthAddress      string
	LogLevel           string
	Version            bool

	Webhook bool
	// Injector's Profiles and NativeSidecars are filled in later, and so may its Image be.
	Injector            inject.Injector
	NativeSidecars      NativeSidecars
	WebhookAddress      string
	CertificateDir      string
	CertificateLifetime time.Duration
	ShutdownDelay       time.Duration
}

// Flags returns the flags that fill c.
func (c *Config) Flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("controlplane", pflag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.SortFlags = false
	f.StringVar(&c.Kubeconfig, "kubeconfig", "", "run outside a cluster, with this file")
	f.StringVar(&c.Namespace, "namespace", installation.DefaultNamespace, "namespace of the installation")
	f.StringSliceVar(&c.WatchNamespaces, "watch-namespaces", nil, "watch only these namespaces")
	f.StringVar(&c.ProfilesFile, "profiles", "", "YAML file of profiles to add or override")
	f.Func("default", "`KEY=VALUE`, for pods and namespaces that lack that annotation; repeatable", c.Cluster.SetDefault)
	f.BoolVar(&c.Cluster.OptIn, "opt-in", false, "act only in namespaces with the label lastcall.dev/enabled=true")
	f.BoolVar(&c.Injector.AnnotationRoute, "annotation-route", false, "write the token to the pod when a call fails")
	c.Injector.Route = policy.RouteOff
	f.VarPF(&c.Injector.Route, "replace-route", "",
		"end sidecars with no initd: auto replaces an image only on request, true in any pod").NoOptDefVal = string(policy.RouteAny)
	f.StringVar(&c.ReplicaSet, "replica-set", "", "take our image from this ReplicaSet, for --inject-image and --exit-image")
	f.StringVar(&c.ExitImage, "exit-image", "", "image whose only program exits 0")
	f.StringSliceVar(&c.ExcludedNamespaces, "exclude-namespaces", nil, "end only sidecars with initd in these namespaces")
	f.BoolVar(&c.DryRun, "dry-run", false, "record what would be done, and change no pod")
	f.StringVar(&c.HealthAddress, "health-address", ":8080", "where to serve /healthz, /readyz and /metrics")
	f.StringVar(&c.LogLevel, "log-level", "info", "debug, info, warn or error")

	f.BoolVar(&c.Webhook, "webhook", false, "serve the webhook")
	f.Func("inject-image", "`image` that holds /initd; setting it turns the webhook on", func(image string) error {
		c.Injector.Image, c.Webhook = image, c.Webhook || image != ""
		return nil
	})
	f.StringVar((*string)(&c.Injector.PullPolicy), "inject-pull-policy", string(corev1.PullIfNotPresent), "pull policy for that image")
	f.StringSliceVar(&c.Injector.PullSecrets, "inject-pull-secrets", nil, "pull Secrets for that image, in each pod's namespace")
	f.StringVar((*string)(&c.NativeSidecars), "native-sidecars", string(nativeAuto),
		"whether sidecars may be made native: auto, true or false")
	f.BoolVar(&c.Injector.ImageVolume, "image-volume", false, "mount that image, in place of copying initd out of it")
	f.DurationVar(&c.Injector.HoldTimeout, "hold-timeout", inject.DefaultHoldTimeout, "how long a workload waits for its proxy")
	f.StringVar(&c.WebhookAddress, "webhook-address", ":8443", "where to serve the webhook")
	f.StringVar(&c.CertificateDir, "certificate-dir", "", "serve tls.crt and tls.key from here, in place of our own")
	f.DurationVar(&c.CertificateLifetime, "certificate-lifetime", 365*24*time.Hour, "lifetime of our own certificates")
	f.DurationVar(&c.ShutdownDelay, "shutdown-delay", 3*time.Second, "keep the webhook up this long after SIGTERM")
	f.BoolVar(&c.Version, "version", false, "print the version")
	return f
}

// Parse returns pflag.ErrHelp for --help.
func Parse(args []string) (*Config, error) {
	c := &Config{}
	flags := c.Flags()
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if _, err := zerolog.ParseLevel(c.LogLevel); err != nil || c.LogLevel == "" {
		return nil, fmt.Errorf("--log-level %q is not debug, info, warn or error", c.LogLevel)
	}
	// A bad value here would have the webhook write pods that the API server rejects.
	if policy := c.Injector.PullPolicy; policy != corev1.PullAlways && policy != corev1.PullIfNotPresent && policy != corev1.PullNever {
		return nil, fmt.Errorf("--inject-pull-policy %q is not Always, IfNotPresent or Never", policy)
	}
	for _, name := range c.Injector.PullSecrets {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return nil, fmt.Errorf("--inject-pull-secrets: %q is not the name of a Secret", name)
		}
	}
	if c.Injector.Route.On() && c.ExitImage == "" && c.ReplicaSet == "" {
		return nil, errors.New("--replace-route needs --exit-image or --replica-set")
	}
	if c.Webhook && c.Injector.Image == "" && c.ReplicaSet == "" {
		return nil, errors.New("--webhook needs --inject-image or --replica-set")
	}
	if !c.NativeSidecars.valid() {
		return nil, fmt.Errorf("--native-sidecars %q is not auto, true or false", c.NativeSidecars)
	}
	if c.Injector.HoldTimeout <= 0 {
		return nil, errors.New("--hold-timeout must be positive")
	}
	if c.CertificateLifetime < minCertificateLifetime {
		return nil, fmt.Errorf("--certificate-lifetime must be at least %s", minCertificateLifetime)
	}
	return c, nil
}

// Shipped is what install.yaml sets, as far as that decides what becomes of a pod.
func Shipped() *Config {
	c, _ := Parse([]string{ // a test holds these to the file
		"--annotation-route", "--replace-route=auto", "--webhook", "--replica-set=" + installation.Controlplane,
		"--exclude-namespaces=" + installation.DefaultNamespace + ",kube-system",
	})
	c.TakeImages(installation.DefaultImage, "")
	return c
}

// TakeImages fills in, from the controlplane's own image, those that no flag has named.
func (c *Config) TakeImages(own, exitDigest string, pullSecrets ...corev1.LocalObjectReference) {
	if c.Injector.Image == "" {
		c.Injector.OwnPullSecrets = pullSecrets
	}
	c.Injector.Image, c.ExitImage = cmp.Or(c.Injector.Image, own), cmp.Or(c.ExitImage, exitimage.Beside(own, exitDigest))
}

// Planner has no images if the replace route is off.
func (c *Config) Planner() policy.Planner {
	planner := policy.Planner{ReplacesAny: c.Injector.Route == policy.RouteAny, ExcludedNamespaces: c.ExcludedNamespaces}
	if c.Injector.Route.On() {
		planner.Image, planner.ExitImage = c.Injector.Image, c.ExitImage
	}
	return planner
}

// NativeSidecars is whether the webhook may make sidecars native.
type NativeSidecars string

const (
	nativeAuto NativeSidecars = "auto"
	nativeOn   NativeSidecars = "true"
	nativeOff  NativeSidecars = "false"
)

var (
	// Before firstWithNative the API server drops restartPolicy, and the sidecar would block its pod.
	firstWithNative = version.MajorMinor(1, 28)
	// From everyKubeletHasNative on, no supported kubelet is older than 1.29, where the feature is on by default.
	everyKubeletHasNative = version.MajorMinor(1, 32)
)

func (n NativeSidecars) valid() bool { return n == nativeAuto || n == nativeOn || n == nativeOff }

// On decides for an API server of that version. With an error, the answer is no.
func (n NativeSidecars) On(serverVersion string) (bool, error) {
	if n == nativeOff {
		return false, nil
	}
	server, err := version.ParseGeneric(serverVersion)
	if err != nil {
		return false, fmt.Errorf("cannot read the cluster's version: %w", err)
	}
	if n == nativeOn && server.LessThan(firstWithNative) {
		return false, fmt.Errorf("Kubernetes %s has no native sidecars", server) //nolint:staticcheck // a proper name
	}
	return n == nativeOn || server.AtLeast(everyKubeletHasNative), nil
}
