// Command controlplane watches pods, and signals each sidecar's initd when the workload has ended.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/zerologr"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/lastcall/lastcall/controlplane/internal/config"
	"github.com/lastcall/lastcall/controlplane/internal/controller"
	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/keysecret"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
	"github.com/lastcall/lastcall/controlplane/internal/webhook"
	"github.com/lastcall/lastcall/controlplane/internal/webhookcert"
	"github.com/lastcall/lastcall/proto/version"
)

func main() {
	s, err := config.Parse(os.Args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Print("Usage: controlplane [flags]\n\nFlags:\n", new(config.Config).Flags().FlagUsages())
	case err != nil:
		fmt.Fprintln(os.Stderr, "controlplane:", err)
		os.Exit(2)
	case s.Version:
		fmt.Println("controlplane", version.Version)
	default:
		level, _ := zerolog.ParseLevel(s.LogLevel)
		zerolog.TimeFieldFormat = time.RFC3339Nano
		log := zerolog.New(os.Stderr).Level(level).With().Timestamp().Logger()
		klog.SetLogger(zerologr.New(&log))
		if err := run(s, log); err != nil {
			log.Fatal().Msg(err.Error())
		}
	}
}

func run(s *config.Config, log zerolog.Logger) (err error) {
	if s.Injector.Profiles, err = profile.LoadFile(s.ProfilesFile); err != nil {
		return err
	}
	client, err := connect(s.Kubeconfig)
	if err != nil {
		return err
	}

	m := metrics.New()
	recorder := events.NewRecorder(client.events, m, log)
	keys := &signing.Keys{Core: client.core, Namespace: s.Namespace, Metrics: m, Log: log}
	secret := &keysecret.Keeper{Core: client.core, Namespace: s.Namespace, Keys: keys, Log: log}
	courier := &delivery.Courier{Keys: keys.Ring, Webhook: s.Webhook(), DryRun: s.DryRun}
	if s.Injector.AnnotationRoute {
		courier.Pods = client.core
	}
	watching := controller.Config{
		Client: client, Namespaces: s.WatchNamespaces, Profiles: s.Injector.Profiles, Cluster: s.Cluster, DryRun: s.DryRun,
		Courier: courier, Record: recorder.Record, Metrics: m, Log: log,
	}
	if s.Webhook() {
		secret.Certificate = &webhookcert.Certificate{
			Admission: client.admission, Namespace: s.Namespace, Dir: s.CertificateDir, Lifetime: s.CertificateLifetime, Metrics: m,
		}
		watching.Notes = func(pod *corev1.Pod, defaults policy.Defaults) []inject.Note {
			return s.Injector.With(defaults).AdmissionNotes(pod)
		}
	}
	pods := controller.New(watching)
	m.Observe(pods)

	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	group, ctx := errgroup.WithContext(signalled)
	log.Info().Str("version", version.Version).Bool("webhook", s.Webhook()).Msg("starting")

	// With no certificate a replica is not ready, so that it gets no review. It stops sidecars all the same.
	ready := func() bool {
		return keys.Ring() != nil && (!s.Webhook() || secret.Certificate.Loaded()) && pods.Synced() && ctx.Err() == nil
	}
	group.Go(func() error { return serve(ctx, healthServer(s.HealthAddress, ready, m, log), 0) })
	group.Go(func() error { secret.Run(ctx); return nil })
	canSign := func(context.Context) (bool, error) { return keys.Ring() != nil, nil }
	if wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, canSign) != nil {
		return group.Wait()
	}
	if s.Webhook() {
		s.Injector.NativeSidecars = client.hasNativeSidecars(ctx, s.NativeSidecars, log)
		handler := webhook.New(func(ctx context.Context, namespace string, pod *corev1.Pod) inject.Result {
			return s.Injector.With(pods.LookUpDefaults(ctx, namespace)).Plan(pod, keys.Ring().Public())
		}, s.DryRun, m, log)
		group.Go(func() error {
			return serve(ctx, webhookServer(s.WebhookAddress, handler, secret.Certificate, log), s.ShutdownDelay)
		})
	}
	// The recorder outlives the controller, to write the Events of its last stops.
	recording, stopRecording := context.WithCancel(context.Background())
	group.Go(func() error { recorder.Run(recording); return nil })
	group.Go(func() error { defer stopRecording(); pods.Run(ctx); return nil })
	return group.Wait()
}
