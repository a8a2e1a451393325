package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/internal/names"
)

const (
	pullTimeout = 2 * time.Minute
	// The trial pod has a container that gets the image as injected pods do, and one that always asks the registry.
	asInjected   = "as-injected"
	fromRegistry = "from-registry"
	// A sidecar keeps its own pull policy when it gets the exit image.
	exitAsCached     = "exit-as-cached"
	exitFromRegistry = "exit-from-registry"
)

// checkPull is the one check that stores something: only a kubelet can try a pull.
func (c *checker) checkPull(ctx context.Context) CheckResult {
	const fix = "if the registry has that image, put a pull Secret in the namespace, and name it in the chart value " +
		"webhook.imagePullSecrets"
	pods, exit := c.CoreV1().Pods(c.Namespace), c.Config.Planner().ExitImage
	trial, added, err := c.pullTrial(ctx)
	if err == nil {
		trial, err = pods.Create(ctx, trial, metav1.CreateOptions{})
	}
	if err != nil {
		return failure(err, "let the namespace run a pod from "+c.Image)
	}
	defer pods.Delete(context.WithoutCancel(ctx), trial.Name, *metav1.NewDeleteOptions(0)) //nolint:errcheck // it ends by itself

	err = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, pullTimeout, true, func(ctx context.Context) (bool, error) {
		current, err := pods.Get(ctx, trial.Name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		trial = current
		undecided := func(container corev1.Container) bool {
			return !started(trial, container.Name) && pullError(trial, container.Name) == ""
		}
		return !slices.ContainsFunc(trial.Spec.Containers, undecided), nil
	})
	switch {
	case pullError(trial, asInjected) != "":
		return fail(fmt.Sprintf("namespace %s cannot pull %s: %s", c.Namespace, c.Image, pullError(trial, asInjected)), fix)
	case err != nil:
		return fail(fmt.Sprintf("the trial pod did not start: %v", err), "see why: kubectl get events -n "+c.Namespace)
	case pullError(trial, exitAsCached) != "":
		return fail(fmt.Sprintf("namespace %s cannot pull %s: %s", c.Namespace, exit, pullError(trial, exitAsCached)), fix)
	case pullError(trial, fromRegistry) != "":
		return fail(fmt.Sprintf("node %s has %s, but a node that lacks it could not pull it for namespace %s",
			trial.Spec.NodeName, c.Image, c.Namespace), fix+". If every node has the image, set image.pullPolicy to Never")
	case pullError(trial, exitFromRegistry) != "":
		return fail(fmt.Sprintf("node %s has %s, but a sidecar that always pulls its image could not get it in namespace %s",
			trial.Spec.NodeName, exit, c.Namespace), "push that image, or "+fix)
	case len(added) > 0 && exit != "":
		return caution(fmt.Sprintf("namespace %s can run %s, but only the pods that the webhook injects get the pull Secret %s",
			c.Namespace, c.Image, added[0]), "add it to the ServiceAccounts, so that other pods can be ended too")
	}
	return pass(fmt.Sprintf("namespace %s can run %s", c.Namespace, strings.TrimSuffix(c.Image+" and "+exit, " and ")))
}

// pullTrial also returns the pull Secrets that the pod has only from the webhook.
func (c *checker) pullTrial(ctx context.Context) (trial *corev1.Pod, added []string, err error) {
	trial = newTrialPod(map[string]string{names.Enabled: "false", "linkerd.io/inject": "disabled"})
	trial.Labels = map[string]string{"sidecar.istio.io/inject": "false"}
	trial.Spec.ActiveDeadlineSeconds = new(int64(pullTimeout.Seconds()))
	trial.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: string(corev1.Linux)}
	add := func(name, image string, pullPolicy corev1.PullPolicy) {
		trial.Spec.Containers = append(trial.Spec.Containers, corev1.Container{
			Name: name, Image: image, ImagePullPolicy: pullPolicy,
			Command: []string{installation.InitdInImage, "--version"}, SecurityContext: installation.Restricted(trial),
			// A quota may demand them.
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi"),
			}},
		})
	}
	add(asInjected, c.Image, c.Config.Injector.PullPolicy)
	if c.Config.Injector.PullPolicy == corev1.PullIfNotPresent {
		add(fromRegistry, c.Image, corev1.PullAlways)
	}
	if exit := c.Config.Planner().ExitImage; exit != "" {
		add(exitAsCached, exit, corev1.PullIfNotPresent)
		if c.Config.Injector.PullPolicy != corev1.PullNever {
			add(exitFromRegistry, exit, corev1.PullAlways)
		}
	}

	// The webhook adds its Secrets after the ServiceAccount's, which a pod gets only if it names none itself.
	admitted, err := c.CoreV1().Pods(c.Namespace).Create(ctx, trial, dryRun)
	if err != nil {
		return nil, nil, err
	}
	trial.Spec.ImagePullSecrets = admitted.Spec.ImagePullSecrets
	for _, name := range c.Config.Injector.PullSecrets {
		if secret := (corev1.LocalObjectReference{Name: name}); c.Config.Webhook && !slices.Contains(trial.Spec.ImagePullSecrets, secret) {
			trial.Spec.ImagePullSecrets, added = append(trial.Spec.ImagePullSecrets, secret), append(added, name)
		}
	}
	return trial, added, nil
}

func started(pod *corev1.Pod, container string) bool {
	state := podspec.StatusOf(pod.Status.ContainerStatuses, container).State
	return state.Running != nil || state.Terminated != nil
}

func pullError(pod *corev1.Pod, container string) string {
	status := podspec.StatusOf(pod.Status.ContainerStatuses, container)
	if !podspec.CannotPull(status) {
		return ""
	}
	return fmt.Sprintf("%s: %.300s", status.State.Waiting.Reason, status.State.Waiting.Message)
}
