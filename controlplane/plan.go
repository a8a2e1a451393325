package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/token"
)

// jobTimeout is well within the time that the API server gives the webhook.
const jobTimeout = time.Second

// plan reads the pod's Job only where its podFailurePolicy can change the result, which spares most pods a request.
func plan(
	ctx context.Context, injector inject.Injector, jobs batchclient.JobInterface, pod *corev1.Pod, keys []token.PublicKey,
) inject.Result {
	result, name := injector.Plan(pod, keys), policy.JobOf(pod)
	if result.Choice.Method != policy.MethodNative || name == "" || pod.Spec.RestartPolicy != corev1.RestartPolicyNever {
		return result
	}
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	job, err := jobs.Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		injector.FailurePolicy = inject.AnyExitCode
	case job.Spec.PodFailurePolicy == nil:
		return result
	default:
		injector.FailurePolicy = job.Spec.PodFailurePolicy
	}
	return injector.Plan(pod, keys)
}
