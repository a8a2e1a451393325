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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"
	"k8s.io/klog/v2"

	"github.com/lastcall/lastcall/controlplane/internal/config"
	"github.com/lastcall/lastcall/controlplane/internal/controller"
	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/keysecret"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/webhook"
	"github.com/lastcall/lastcall/internal/version"
)

func main() {
	settings, err := config.Parse(os.Args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Print("Usage: controlplane [flags]\n\nFlags:\n", new(config.Config).Flags().FlagUsages())
	case err != nil:
		fmt.Fprintln(os.Stderr, "controlplane:", err)
		os.Exit(2)
	case settings.Version:
		fmt.Println("controlplane", version.Version)
	default:
		level, _ := zerolog.ParseLevel(settings.LogLevel)
		zerolog.TimeFieldFormat = time.RFC3339Nano
		log := zerolog.New(os.Stderr).Level(level).With().Timestamp().Logger()
		klog.SetLogger(zerologr.New(&log))
		if os.Getenv("GOGC") == "" {
			go paceGC(context.Background())
		}
		if err := run(settings, log); err != nil {
			log.Fatal().Msg(err.Error())
		}
	}
}

func run(settings *config.Config, log zerolog.Logger) (err error) {
	settings.Injector.Profiles, err = profile.LoadFile(settings.ProfilesFile)
	if err != nil {
		return err
	}
	client, err := connect(settings.Kubeconfig)
	if err != nil {
		return err
	}

	m := metrics.New()
	recorder := events.NewRecorder(client.events, m, log)
	keys := &keysecret.Keys{Core: client.core, Namespace: settings.Namespace, Metrics: m, Log: log}
	secret := &keysecret.Syncer{Core: client.core, Namespace: settings.Namespace, Keys: keys, Log: log}
	sender := &delivery.Sender{Keys: keys.Ring, Webhook: settings.Webhook, DryRun: settings.DryRun}
	if settings.Injector.AnnotationRoute {
		sender.Pods = client.core
	}
	podController := controller.New(controller.Config{
		Client: client, Namespaces: settings.WatchNamespaces, Profiles: settings.Injector.Profiles, Cluster: settings.Cluster,
		DryRun: settings.DryRun, Planner: settings.Planner(), Patcher: client.patcher, Jobs: client.jobs, Notes: inject.NotesOn,
		Sender: sender, Record: recorder.Record, Metrics: m, Log: log,
	})
	if settings.Webhook {
		secret.Certificate = &keysecret.Certificate{
			Admission: client.admission, Namespace: settings.Namespace, Dir: settings.CertificateDir,
			Lifetime: settings.CertificateLifetime, Metrics: m,
		}
	}
	m.Observe(podController)

	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	group, ctx := errgroup.WithContext(signalled)
	log.Info().Str("version", version.Version).Bool("webhook", settings.Webhook).Msg("starting")

	// With no certificate a replica is not ready, so that it gets no review. It stops sidecars all the same.
	// The webhook must not wait for the pods, which can take minutes to list.
	ready := func() bool {
		canWork := podController.PodsListed()
		if settings.Webhook {
			canWork = secret.Certificate.Loaded() && podController.NamespacesListed()
		}
		return canWork && keys.Ring() != nil && ctx.Err() == nil
	}
	group.Go(func() error { return serve(ctx, healthServer(settings.HealthAddress, ready, m, log), 0) })
	group.Go(func() error { secret.Run(ctx); return nil })
	canSign := func(context.Context) (bool, error) { return keys.Ring() != nil, nil }
	if wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, canSign) != nil {
		return group.Wait()
	}
	if settings.ReplicaSet != "" {
		if err := client.findImages(ctx, settings, log); ctx.Err() != nil {
			return group.Wait()
		} else if err != nil {
			return err
		}
		podController.Planner = settings.Planner()
	}
	if settings.Webhook {
		settings.Injector.NativeSidecars = client.hasNativeSidecars(ctx, settings.NativeSidecars, log)
		settings.Injector.KeepsWarnings = !settings.DryRun
		handler := webhook.New(func(ctx context.Context, namespace string, pod *corev1.Pod) inject.Result {
			injector := settings.Injector.With(podController.LookUpDefaults(ctx, namespace))
			injector.FailingPod = podController.PodFailingToPull(namespace)
			injector.ReadJob = jobReader(ctx, client.jobs.Jobs(namespace), pod)
			return injector.Plan(pod, keys.Ring().Public())
		}, settings.DryRun, recorder.Record, m, log)
		group.Go(func() error {
			return serve(ctx, webhookServer(settings.WebhookAddress, handler, secret.Certificate, log), settings.ShutdownDelay)
		})
	}
	// The recorder outlives the controller, to write the Events of its last stops.
	recording, stopRecording := context.WithCancel(context.Background())
	group.Go(func() error { recorder.Run(recording); return nil })
	group.Go(func() error { defer stopRecording(); podController.Run(ctx); return nil })
	return group.Wait()
}

// jobTimeout is well within the time that the API server gives the webhook.
const jobTimeout = time.Second

// jobReader returns the Injector's ReadJob for a pod.
func jobReader(ctx context.Context, jobs batchclient.JobInterface, pod *corev1.Pod) func() *policy.Job {
	name := podspec.JobOf(pod)
	if name == "" {
		return nil
	}
	return func() *policy.Job {
		ctx, cancel := context.WithTimeout(ctx, jobTimeout)
		defer cancel()
		job, err := jobs.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil
		}
		return new(policy.SummarizeJob(job))
	}
}
