//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// basicEndings also hold for native sidecars, with which docs/migrating.md compares Lastcall.
func basicEndings(t *testing.T, play func(*testing.T, string, func(*scenario))) {
	play(t, "exit 0 completes the Job", func(s *scenario) {
		s.job("job", s.work("main", "-for=1s"))
		s.succeeds("job")
		s.kubectl("wait", "job/job", "--for=condition=Complete")
	})

	play(t, "exit 3 fails the pod with that code", func(s *scenario) {
		s.job("job", s.work("main", "-exit=3"))
		s.failsWith("job", 3)
	})

	play(t, "an OOM kill fails the pod with its code", func(s *scenario) {
		s.job("job", s.work("main", "-oom"))
		s.failsWith("job", 137)
	})

	for _, firstRun := range []string{"fail", "oom"} {
		play(t, "a retry has its proxy after "+firstRun, func(s *scenario) {
			s.job("job", pods.OnFailure, s.work("main", "-for=1s -first-run="+firstRun))
			pod := s.succeeds("job")
			main, proxy := pods.Status(pod, "main").RestartCount, pods.Status(pod, s.mesh.Proxy()).RestartCount
			if main != 1 || proxy != 0 {
				s.Errorf("the workload restarted %d times and the proxy %d; want 1 and 0", main, proxy)
			}
		})
	}

	play(t, "the proxy outlives the later of two containers", func(s *scenario) {
		s.job("job", s.work("main-early", ""), s.work("main-late", "-until-released -for=2s"))
		s.exited("job", "main-early")
		s.release("job")
		s.succeeds("job")
	})
}

// endings are the scenarios that hold on every route.
func endings(t *testing.T, r route) {
	proxy := r.mesh.Proxy()
	basicEndings(t, r.scenario)

	r.scenario(t, "a bare pod ends", func(s *scenario) {
		s.pod("bare", s.work("main", ""))
		s.succeeds("bare")
	})

	r.scenario(t, "a CronJob's pod ends", func(s *scenario) {
		s.overdueCronJob("cron", batchv1.AllowConcurrent, s.work("main", ""))
		s.succeeds("cron")
	})

	r.scenario(t, "a proxy that exits 143 does not fail the pod", func(s *scenario) {
		s.job("job", s.work("main", ""), pods.Proxy("-no-quit -on-term=143"))
		contains(s.T, s.log(s.succeeds("job"), proxy), "got SIGTERM")
	})

	r.scenario(t, "a proxy that ignores SIGTERM is killed after the grace", func(s *scenario) {
		s.job("job", s.work("main", ""), pods.Proxy("-no-quit -on-term=ignore"), pods.Annotate(names.Grace, "1"))
		contains(s.T, s.log(s.succeeds("job"), proxy), "got SIGTERM", `"grace":"1s"`)
	})

	r.scenario(t, "a proxy that crashes and is not restarted keeps its code", func(s *scenario) {
		s.job("job", s.work("main", "-crash-proxy=7"), pods.Work("other", "-until-released"), func(pod *corev1.Pod) {
			if !s.swapped { // which restarts nothing unless it is asked to
				pod.Annotations[names.RestartSidecars] = "false"
			}
		})
		s.exited("job", proxy)
		s.release("job")
		s.ends("job", corev1.PodFailed, codes{proxy: 7})
	})

	r.scenario(t, "the workload ends before the proxy starts", func(s *scenario) {
		slow := pods.Standin("slow", "work -for=2s")
		slow.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", "1"}}}}
		s.job("job", pods.Work("main", ""), pods.With(slow), pods.Annotate(names.HoldWorkload, "false"))
		s.succeeds("job")
	})

	r.scenario(t, "a Deployment's pod is neither changed nor signalled", func(s *scenario) {
		template := pods.Job(s.spec("server", s.work("main", "-await-proxy"))).Spec.Template
		template.Spec.RestartPolicy = corev1.RestartPolicyAlways
		_, err := kube.AppsV1().Deployments(s.namespace).Create(s.Context(), &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: "server"},
			Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
		}, metav1.CreateOptions{})
		must(s.T, err)
		pod := s.await("server", "to have its workload exit 0", func(pod *corev1.Pod) bool {
			return pods.Status(pod, "main").RestartCount > 0
		})
		s.stillRuns(pod, proxy)
		s.untouched(pod)
	})

	r.scenario(t, "a native sidecar is left to the kubelet", func(s *scenario) {
		needs(s.T, 29, "native sidecars")
		s.job("job", s.work("main", "-await-proxy"), pods.Annotate(pods.Native, "true"))
		pod := s.succeeds("job")
		if log := s.log(pod, proxy); strings.Contains(log, "stopping the sidecar") {
			s.Errorf("initd was asked to stop it:\n%s", log)
		}
		s.untouched(pod)
	})

	r.scenario(t, "only a valid token or a port-forward stops the proxy", authorization)
}

// overdueCronJob runs each minute, and starts its first Job at once.
func (s *scenario) overdueCronJob(name string, concurrency batchv1.ConcurrencyPolicy, options ...pods.Option) {
	s.Helper()
	_, err := kube.BatchV1().CronJobs(s.namespace).Create(s.Context(), &batchv1.CronJob{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: batchv1.CronJobSpec{
			Schedule: "* * * * *", ConcurrencyPolicy: concurrency,
			JobTemplate: batchv1.JobTemplateSpec{Spec: pods.Job(s.spec(name, options...)).Spec},
		},
	}, metav1.CreateOptions{})
	must(s.T, err)
	// Having seemingly missed a run, it starts one now and not on the minute.
	s.kubectl("patch", "cronjob", name, "--subresource=status", "--type=merge", "-p",
		`{"status": {"lastScheduleTime": "`+time.Now().Add(-2*time.Minute).UTC().Format(time.RFC3339)+`"}}`)
}

func (s *scenario) untouched(pod *corev1.Pod) {
	s.Helper()
	if events := s.events(pod, ""); len(events) > 0 {
		s.Errorf("Lastcall acted on it: %s", events[0].Message)
	}
	if spec := pod.Spec.String(); strings.Contains(spec, "lastcall") {
		s.Errorf("Lastcall changed it: %s", spec)
	}
}

// endedWhileDown needs the controller to itself.
func endedWhileDown(t *testing.T, routes ...route) {
	var stages []*scenario
	for _, r := range routes {
		s := r.newScenario(t)
		s.job("job", s.work("main", "-until-released"))
		stages = append(stages, s)
	}
	for _, s := range stages {
		s.running("job")
	}
	must(t, kube.Scale(t.Context(), 0))
	for _, s := range stages {
		s.release("job")
		if pod := s.exited("job", "main"); pods.Final(pod) {
			t.Error("the pod ended with no controller")
		}
	}
	must(t, kube.Scale(t.Context(), 2))
	for _, s := range stages {
		s.event(s.succeeds("job"), "WorkloadEnded")
	}
}
