package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lastcall/lastcall/controlplane/internal/config"
	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/internal/version"
)

// clients covers the three API groups that we use. A whole clientset would add 9 MB to the program,
// much of it resident.
type clients struct {
	core      coreclient.CoreV1Interface
	jobs      batchclient.JobsGetter
	admission admissionclient.AdmissionregistrationV1Interface
	// events has a rate limit of its own, so that a backlog of Events delays no stop.
	events coreclient.EventsGetter
	// patcher has one too, so that a backlog of pods with no initd delays no stop.
	patcher delivery.Patcher
}

func (c clients) CoreV1() coreclient.CoreV1Interface { return c.core }

func connect(kubeconfig string) (c clients, err error) {
	server, err := rest.InClusterConfig()
	if kubeconfig != "" {
		server, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	if errors.Is(err, rest.ErrNotInCluster) {
		return c, errors.New("not in a cluster: use --kubeconfig FILE")
	} else if err != nil {
		return c, fmt.Errorf("reading the cluster's configuration: %w", err)
	}
	server.UserAgent = "lastcall/" + version.Version

	server.QPS, server.Burst = 200, 400
	c.core, err = coreclient.NewForConfig(server)
	if err != nil {
		return c, err
	}
	c.patcher.Pods, err = coreclient.NewForConfig(server)
	if err != nil {
		return c, err
	}
	c.jobs, err = batchclient.NewForConfig(server)
	if err != nil {
		return c, err
	}
	server.QPS, server.Burst = 50, 100
	c.events, err = coreclient.NewForConfig(server)
	if err != nil {
		return c, err
	}
	c.admission, err = admissionclient.NewForConfig(server)
	return c, err
}

// hasNativeSidecars asks until the API server answers. Any client may read its version.
func (c clients) hasNativeSidecars(ctx context.Context, wanted config.NativeSidecars, log zerolog.Logger) bool {
	var server struct{ GitVersion string }
	_ = wait.PollUntilContextCancel(ctx, 2*time.Second, true, func(ctx context.Context) (bool, error) {
		request := c.core.RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json")
		body, err := request.Timeout(10 * time.Second).DoRaw(ctx)
		if err != nil && !apierrors.IsForbidden(err) {
			log.Error().Err(err).Msg("cannot ask the cluster's version")
			return false, nil
		}
		_ = json.Unmarshal(body, &server) // which leaves the version empty, and that is reported below
		return true, nil
	})
	on, err := wanted.On(server.GitVersion)
	if err != nil {
		log.Error().Err(err).Msg("no sidecar will be made native")
	}
	return on
}

// findImages lets one override of the controlplane's image, such as kustomize's, move the others with it. It reads
// the ReplicaSet, because the Deployment may have moved on, and a webhook may have rewritten the pod.
func (c clients) findImages(ctx context.Context, settings *config.Config, log zerolog.Logger) error {
	var replicaSet struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	err := wait.PollUntilContextCancel(ctx, 2*time.Second, true, func(ctx context.Context) (bool, error) {
		request := c.core.RESTClient().Get().AbsPath("/apis/apps/v1").Namespace(settings.Namespace).Resource("replicasets")
		body, err := request.Name(settings.ReplicaSet).SetHeader("Accept", "application/json").Timeout(10 * time.Second).DoRaw(ctx)
		if err != nil {
			log.Error().Err(err).Msg("cannot read our own ReplicaSet")
			return false, nil
		}
		return true, json.Unmarshal(body, &replicaSet)
	})
	if err != nil {
		return err
	}
	ours := podspec.Find(replicaSet.Spec.Template.Spec.Containers, installation.Controlplane)
	if ours == nil {
		return fmt.Errorf("ReplicaSet %s has no container named %s", settings.ReplicaSet, installation.Controlplane)
	}

	digest := os.Getenv(exitimage.DigestVariable)
	settings.TakeImages(ours.Image, digest, replicaSet.Spec.Template.Spec.ImagePullSecrets...)
	if settings.Injector.Route.On() && settings.ExitImage == "" {
		return errors.New("our image is pinned to a digest, and does not hold the exit image's; name that image with --exit-image")
	}
	if strings.Contains(ours.Image, "@") {
		c.publishExitDigest(ctx, settings.Namespace, digest, log)
	}
	return nil
}

// publishExitDigest is for the plugin, which cannot look into our image.
func (c clients) publishExitDigest(ctx context.Context, namespace, digest string, log zerolog.Logger) {
	published := applycore.ConfigMap(installation.PublicKeysConfigMap, namespace).
		WithData(map[string]string{installation.ExitDigestField: digest})
	// A field manager of its own, since the keys' would drop the field.
	options := metav1.ApplyOptions{FieldManager: installation.Component + "-images", Force: true}
	if _, err := c.core.ConfigMaps(namespace).Apply(ctx, published, options); err != nil {
		log.Error().Err(err).Msg("cannot publish the exit image's digest, which `kubectl lastcall rescue` needs")
	}
}
