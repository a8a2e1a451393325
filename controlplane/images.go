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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/config"
	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
)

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
