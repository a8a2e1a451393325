//go:build e2e

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// These are the pods that TestRollOut starts from, beside those of every route, and what is said of each.

func hangJobsOfEveryOutcome(s *scenario) {
	s.job("failed", s.work("main", "-await-proxy -exit=3"))
	s.jobWith("serial", func(job *batchv1.JobSpec) { job.Completions = new(int32(2)) }, s.work("main", "-await-proxy"))
	s.jobWith("tight", backoffLimit(1), pods.OnFailure, pods.Work("main", ""), failingShipper(), outsideTheMesh)
	for _, job := range []string{"failed", "serial", "tight"} {
		s.exited(job, "main")
	}
}

// unnamedSidecars has each Job's sidecar, and why it is suggested.
var unnamedSidecars = map[string]struct {
	sidecar pods.Option
	why     string
}{
	"redis":     {pods.With(corev1.Container{Name: "cache", Image: cluster.RedisImage}), "cache may be a sidecar, because it runs Redis"},
	"fluentbit": {running("logs", "/fluent-bit/bin/fluent-bit", "-exit=143"), "it runs Fluent Bit"},
	"vector":    {running("logs", "vector", "-exit=143"), "it runs Vector"},
	"tail":      {running("follow", "tail", "-f", "/dev/null"), "it runs tail -f"},
	"retried":   {running("idle", "sleep", "infinity"), "it runs a long sleep"},
	"audited":   {pods.Annotate(pods.Unknown, "audit"), "a webhook has added it"},
	"unnamed":   {running("log-sidecar", "/standin", "agent"), "its name says so"},
}

func running(name string, command ...string) pods.Option {
	return pods.With(corev1.Container{Name: name, Image: pods.Image, Command: command})
}

func hangJobsOnUnnamedSidecars(s *scenario) {
	for job, unnamed := range unnamedSidecars {
		flags := ""
		if job == "retried" {
			flags = "-exit=3"
		}
		s.jobWith(job, backoffLimit(1), pods.Work("main", flags), unnamed.sidecar, terminationGrace(2), outsideTheMesh)
	}
	for job := range unnamedSidecars {
		s.exited(job, "main")
	}
}

type hungPod struct {
	Namespace, Name, Route string
	Outcome                struct{ Work, Job string }
}

func (p hungPod) job() string { return p.Name[:strings.LastIndex(p.Name, "-")] }

// countsEachOnce also holds `status` to what the preview says will follow.
func (s *scenario) countsEachOnce(previewed []hungPod) {
	var report struct {
		Items []struct {
			hungPod
			Stuck, Suspected, OutOfScope bool
		}
	}
	must(s.T, json.Unmarshal([]byte(s.lastcall("status", "-A", "-o", "json").succeeds()), &report))
	if len(report.Items) != 17 || len(previewed) != 17 {
		s.Fatalf("status has %d pods, and the preview %d", len(report.Items), len(previewed))
	}
	for i, pod := range report.Items {
		_, unnamed := unnamedSidecars[pod.job()]
		counts := slices.DeleteFunc([]bool{pod.Stuck, pod.Suspected, pod.OutOfScope}, func(in bool) bool { return !in })
		if len(counts) != 1 || pod.Suspected != unnamed || pod.Outcome != previewed[i].Outcome {
			s.Errorf("status has %+v, and the preview %+v", pod, previewed[i])
		}
	}
}

func (s *scenario) dryRunAgrees(previewed []hungPod) {
	for _, pod := range previewed {
		if pod.Namespace == s.namespace && pod.job() != "optedout" {
			s.hears(s.exited(pod.job(), "main"), "DryRun", "the work has "+pod.Outcome.Work+", and its Job "+pod.Outcome.Job)
		}
	}
	for job, unnamed := range unnamedSidecars {
		pod := s.exited(job, "main")
		contains(s.T, s.event(pod, "MaybeSidecar").Message, unnamed.why, names.Sidecars+"="+pod.Spec.Containers[1].Name)
	}
}

func (p hungPod) ended(t *testing.T) *corev1.Pod {
	t.Helper()
	pod, err := kube.AwaitPod(t.Context(), p.Namespace, metav1.ListOptions{FieldSelector: "metadata.name=" + p.Name}, pods.Final)
	if err != nil {
		t.Fatalf("waiting for %s to end: %v", p.Name, err)
	}
	return pod
}

func (p hungPod) isFollowedAsPredicted(t *testing.T) {
	s := &scenario{T: t, namespace: p.Namespace}
	if phase := p.ended(t).Status.Phase; !strings.EqualFold(string(phase), p.Outcome.Work) {
		t.Errorf("%s is %s, and its work was said to have %s", p.Name, phase, p.Outcome.Work)
	}
	if p.Outcome.Job == "retries" {
		s.await(p.job(), "to be retried", func(pod *corev1.Pod) bool { return pod.Name != p.Name })
		return
	}
	want := map[string]string{
		"completes": "Complete with 1 pods", "fails": "Failed with 1 pods", "starts more pods": "Complete with 2 pods",
	}[p.Outcome.Job]
	if got := s.result(p.job()); got != want {
		t.Errorf("the Job of %s is %s, although it was said that it %s", p.Name, got, p.Outcome.Job)
	}
}
