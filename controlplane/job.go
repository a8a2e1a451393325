package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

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
