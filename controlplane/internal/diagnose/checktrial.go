package diagnose

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

// These checks prove the whole path, network and certificate included, with a pod that is never stored.

const (
	trialSidecar = "sidecar"
	reachWebhook = "make sure that a replica is ready, that the API server can reach its webhook port, " +
		"and that the namespace is not excluded"
)

var dryRun = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

// trialNamespace returns a result in its place if the webhook changes nothing there.
func (c *checker) trialNamespace(ctx context.Context) (string, *CheckResult) {
	namespace := c.Namespace
	if !c.Watches(namespace) {
		if i := slices.IndexFunc(c.Config.WatchNamespaces, func(name string) bool { return !c.isGone(ctx, name) }); i >= 0 {
			namespace = c.Config.WatchNamespaces[i]
		}
	}
	defaults, _ := c.DefaultsIn(ctx, namespace) // if the namespace has opted out unseen, the trial says so
	if c.Config.DryRun || !c.Watches(namespace) || namespace == c.Home || namespace == metav1.NamespaceSystem || defaults.LeftOut {
		return "", &CheckResult{Result: skipped, Message: "the webhook changes nothing in namespace " + namespace + "; try another with -n"}
	}
	return namespace, nil
}

// newTrialPod returns a pod with no containers yet, which passes the restricted Pod Security Standard.
func newTrialPod(annotations map[string]string) *corev1.Pod {
	seccomp := &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "lastcall-check-", Annotations: annotations},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, SecurityContext: &corev1.PodSecurityContext{SeccompProfile: seccomp},
		},
	}
}

func (c *checker) admitTrial(ctx context.Context, namespace string, method policy.Method) (*corev1.Pod, error) {
	trial := newTrialPod(map[string]string{
		names.Enabled: "true", names.Workload: "workload", names.Method: string(method),
		names.Sidecars: trialSidecar, // for a controlplane that is older than we are
	})
	for _, name := range []string{"workload", trialSidecar} {
		trial.Spec.Containers = append(trial.Spec.Containers, corev1.Container{
			Name: name, Image: c.Image, Command: []string{"/" + name}, SecurityContext: installation.Restricted(trial),
		})
	}
	return c.CoreV1().Pods(namespace).Create(ctx, trial, dryRun)
}

func (c *checker) checkInjection(ctx context.Context) CheckResult {
	namespace, skip := c.trialNamespace(ctx)
	if skip != nil {
		return *skip
	}
	admitted, err := c.admitTrial(ctx, namespace, policy.MethodInitd)
	if err != nil {
		return failure(err, reachWebhook).mayBeTransient()
	}
	if !slices.ContainsFunc(admitted.Spec.Containers, func(c corev1.Container) bool { return policy.InitdIn(&c) == policy.InjectedInitd }) {
		return fail("a trial pod in namespace "+namespace+" got no initd", reachWebhook).mayBeTransient()
	}
	return pass("a trial pod in namespace " + namespace + " got initd")
}

func (c *checker) checkNativeSidecars(ctx context.Context) CheckResult {
	const turnOff = "set the chart value nativeSidecars to false"
	if on, err := c.HasNativeSidecars(); err != nil {
		return failure(err, turnOff)
	} else if !on {
		return pass("not used; a sidecar needs a known entrypoint")
	}
	namespace, skip := c.trialNamespace(ctx)
	if skip != nil {
		return *skip
	}
	const stripped = "update the webhook that drops restartPolicy from init containers, or " + turnOff
	admitted, err := c.admitTrial(ctx, namespace, policy.MethodNative)
	if apierrors.IsInvalid(err) { // such as a probe on what is no longer a sidecar
		return fail(err.Error(), stripped)
	} else if err != nil {
		return failure(err, reachWebhook).mayBeTransient()
	}
	at := slices.IndexFunc(admitted.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == trialSidecar })
	switch {
	case at < 0:
		return fail("the sidecar of a trial pod in namespace "+namespace+" was not made native", reachWebhook).mayBeTransient()
	case !inject.IsNative(&admitted.Spec.InitContainers[at]):
		return fail("a native sidecar in namespace "+namespace+" loses its restartPolicy, and would block its pod", stripped)
	}
	return pass("a trial pod in namespace " + namespace + " kept its native sidecar")
}
