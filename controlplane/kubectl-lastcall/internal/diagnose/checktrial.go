package diagnose

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/net"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/names"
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
	skip := func(why string) (string, *CheckResult) {
		message := "the webhook leaves " + namespace + " alone, because " + why + "; try another with -n"
		return "", &CheckResult{Result: skipped, Message: message}
	}
	switch {
	case defaults.LeftOut():
		return skip(defaults.OptOut.String())
	case c.excludes(namespace):
		return skip("the namespace is excluded")
	}
	return namespace, nil
}

func (c *checker) excludes(namespace string) bool {
	return !c.Watches(namespace) || c.Config.Planner().Excludes(namespace) || namespace == c.Home || namespace == metav1.NamespaceSystem
}

// newTrialPod returns a pod with no containers yet, which passes the restricted Pod Security Standard.
func newTrialPod(annotations map[string]string) *corev1.Pod {
	seccomp := &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: installation.TrialPrefix, Annotations: annotations},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, SecurityContext: &corev1.PodSecurityContext{SeccompProfile: seccomp},
		},
	}
}

func (c *checker) admitTrial(ctx context.Context, namespace string, method policy.Method) (*corev1.Pod, []net.WarningHeader, error) {
	trial := newTrialPod(map[string]string{names.Enabled: "true", names.Workload: "workload", names.Method: string(method)})
	for _, name := range []string{"workload", trialSidecar} {
		trial.Spec.Containers = append(trial.Spec.Containers, corev1.Container{
			Name: name, Image: c.Image, Command: []string{"/" + name}, SecurityContext: installation.Restricted(trial),
		})
	}
	admitted := &corev1.Pod{}
	answer := c.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Param("dryRun", metav1.DryRunAll).Body(trial).Do(ctx)
	return admitted, answer.Warnings(), answer.Into(admitted)
}

func (c *checker) checkInjection(ctx context.Context) CheckResult {
	namespace, skip := c.trialNamespace(ctx)
	if skip != nil {
		return *skip
	}
	admitted, warnings, err := c.admitTrial(ctx, namespace, policy.MethodInitd)
	if err != nil {
		return failure(err, reachWebhook).mayBeTransient()
	}
	if c.Config.DryRun {
		if !slices.ContainsFunc(warnings, func(w net.WarningHeader) bool { return strings.Contains(w.Text, inject.WouldInject) }) {
			return fail("the webhook said nothing of a trial pod in namespace "+namespace, reachWebhook).mayBeTransient()
		}
		return pass("a trial pod in namespace " + namespace + " would get initd, were this not a dry run")
	}
	if !slices.ContainsFunc(admitted.Spec.Containers, func(c corev1.Container) bool { return policy.InitdIn(&c) == policy.InjectedInitd }) {
		return fail("a trial pod in namespace "+namespace+" got no initd", reachWebhook).mayBeTransient()
	}
	for _, warning := range warnings {
		if _, objection, overruled := strings.Cut(warning.Text, inject.WrappedAlthough); overruled {
			return caution("pods in namespace "+namespace+" get initd only if they ask for it, because "+objection,
				"try `kubectl lastcall check --pull`")
		}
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
	if c.Config.DryRun {
		return CheckResult{
			Result: skipped, Message: "a dry run makes no sidecar native, so check again once dryRun is false", expected: true,
		}
	}
	namespace, skip := c.trialNamespace(ctx)
	if skip != nil {
		return *skip
	}
	const stripped = "update the webhook that drops restartPolicy from init containers, or " + turnOff
	admitted, _, err := c.admitTrial(ctx, namespace, policy.MethodNative)
	if apierrors.IsInvalid(err) { // such as a probe on what is no longer a sidecar
		return fail(err.Error(), stripped)
	} else if err != nil {
		return failure(err, reachWebhook).mayBeTransient()
	}
	switch sidecar := podspec.Find(admitted.Spec.InitContainers, trialSidecar); {
	case sidecar == nil:
		return fail("the sidecar of a trial pod in namespace "+namespace+" was not made native", reachWebhook).mayBeTransient()
	case !podspec.IsNative(sidecar):
		return fail("a native sidecar in namespace "+namespace+" loses its restartPolicy, and would block its pod", stripped)
	}
	return pass("a trial pod in namespace " + namespace + " kept its native sidecar")
}
