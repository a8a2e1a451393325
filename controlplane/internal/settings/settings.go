// Package settings is the controlplane's command line. The CLI reads a Deployment's arguments with
// it too, and so sees an installation as the controlplane does.
package settings

import (
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall/lastcall/controlplane/internal/policy"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/install"
)

const minCertificateLifetime = 15 * time.Second

// Settings configure the controlplane.
type Settings struct {
	Kubeconfig      string
	Namespace       string
	WatchNamespaces []string
	ProfilesFile    string
	Cluster         policy.Cluster
	DryRun          bool
	HealthAddress   string
	LogLevel        string
	Version         bool

	// Injector has no Image if the webhook is off. Its Profiles and NativeSidecars are filled in later.
	Injector            inject.Injector
	NativeSidecars      NativeSidecars
	WebhookAddress      string
	CertificateDir      string
	CertificateLifetime time.Duration
	ShutdownDelay       time.Duration
}

// Flags returns the flags that fill s.
func (s *Settings) Flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("controlplane", pflag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.SortFlags = false
	f.StringVar(&s.Kubeconfig, "kubeconfig", "", "run outside a cluster, with this file")
	f.StringVar(&s.Namespace, "namespace", install.DefaultNamespace, "namespace of the installation")
	f.StringSliceVar(&s.WatchNamespaces, "watch-namespaces", nil, "watch only these namespaces")
	f.StringVar(&s.ProfilesFile, "profiles", "", "YAML file of profiles to add or override")
	f.Func("default", "`KEY=VALUE`, for pods and namespaces that lack that annotation; repeatable", s.Cluster.SetDefault)
	f.BoolVar(&s.Cluster.OptIn, "opt-in", false, "act only in namespaces with the label lastcall.dev/enabled=true")
	f.BoolVar(&s.Injector.AnnotationRoute, "annotation-route", false, "write the token to the pod when a call fails")
	f.BoolVar(&s.DryRun, "dry-run", false, "record what would be done, and change no pod")
	f.StringVar(&s.HealthAddress, "health-address", ":8080", "where to serve /healthz, /readyz and /metrics")
	f.StringVar(&s.LogLevel, "log-level", "info", "debug, info, warn or error")

	f.StringVar(&s.Injector.Image, "inject-image", "", "image that holds /initd; setting it turns the webhook on")
	f.StringVar((*string)(&s.Injector.PullPolicy), "inject-pull-policy", string(corev1.PullIfNotPresent), "pull policy for that image")
	f.StringSliceVar(&s.Injector.PullSecrets, "inject-pull-secrets", nil, "pull Secrets for that image, in each pod's namespace")
	f.StringVar((*string)(&s.NativeSidecars), "native-sidecars", string(nativeAuto), "whether sidecars may be made native: auto, true or false")
	f.BoolVar(&s.Injector.ImageVolume, "image-volume", false, "mount that image, in place of copying initd out of it")
	f.DurationVar(&s.Injector.HoldTimeout, "hold-timeout", inject.DefaultHoldTimeout, "how long a workload waits for its proxy")
	f.StringVar(&s.WebhookAddress, "webhook-address", ":8443", "where to serve the webhook")
	f.StringVar(&s.CertificateDir, "certificate-dir", "", "serve tls.crt and tls.key from here, in place of our own")
	f.DurationVar(&s.CertificateLifetime, "certificate-lifetime", 365*24*time.Hour, "lifetime of our own certificates")
	f.DurationVar(&s.ShutdownDelay, "shutdown-delay", 3*time.Second, "keep the webhook up this long after SIGTERM")
	f.BoolVar(&s.Version, "version", false, "print the version")
	return f
}

// Parse returns pflag.ErrHelp for --help.
func Parse(args []string) (*Settings, error) {
	s := &Settings{}
	flags := s.Flags()
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if _, err := zerolog.ParseLevel(s.LogLevel); err != nil || s.LogLevel == "" {
		return nil, fmt.Errorf("--log-level %q is not debug, info, warn or error", s.LogLevel)
	}
	// A bad value here would have the webhook write pods that the API server rejects.
	if policy := s.Injector.PullPolicy; policy != corev1.PullAlways && policy != corev1.PullIfNotPresent && policy != corev1.PullNever {
		return nil, fmt.Errorf("--inject-pull-policy %q is not Always, IfNotPresent or Never", policy)
	}
	for _, name := range s.Injector.PullSecrets {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return nil, fmt.Errorf("--inject-pull-secrets: %q is not the name of a Secret", name)
		}
	}
	if !s.NativeSidecars.valid() {
		return nil, fmt.Errorf("--native-sidecars %q is not auto, true or false", s.NativeSidecars)
	}
	if s.Injector.HoldTimeout <= 0 {
		return nil, errors.New("--hold-timeout must be positive")
	}
	if s.CertificateLifetime < minCertificateLifetime {
		return nil, fmt.Errorf("--certificate-lifetime must be at least %s", minCertificateLifetime)
	}
	return s, nil
}

// Webhook reports whether the webhook is on.
func (s *Settings) Webhook() bool { return s.Injector.Image != "" }
