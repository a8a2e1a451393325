//go:build e2e

package e2e

import (
	"fmt"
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

const exitImage = "localhost/lastcall:dev-exit"

// failingShipper adds a sidecar that exits 143, and so would fail its pod if it were only signalled.
func failingShipper(edits ...func(*corev1.Container)) pods.Option {
	return helper("", append([]func(*corev1.Container){func(c *corev1.Container) { *c = shipper("shipper", "-exit=143") }}, edits...)...)
}

func (s *scenario) jobWith(name string, edit func(*batchv1.JobSpec), options ...pods.Option) {
	s.Helper()
	job := pods.Job(s.spec(name, options...))
	edit(&job.Spec)
	_, err := kube.BatchV1().Jobs(s.namespace).Create(s.Context(), job, metav1.CreateOptions{})
	must(s.T, err)
}

func backoffLimit(limit int32) func(*batchv1.JobSpec) {
	return func(job *batchv1.JobSpec) { job.BackoffLimit = &limit }
}

// onExitCodes gives a Job one retry, and a podFailurePolicy of one rule that names no container.
func onExitCodes(action batchv1.PodFailurePolicyAction, operator string, codes ...int32) func(*batchv1.JobSpec) {
	return func(job *batchv1.JobSpec) {
		matches := batchv1.PodFailurePolicyOnExitCodesRequirement{
			Operator: batchv1.PodFailurePolicyOnExitCodesOperator(operator), Values: codes,
		}
		job.BackoffLimit = new(int32(1))
		job.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{Action: action, OnExitCodes: &matches}}}
	}
}

// result waits for a Job to end, and says how it did.
func (s *scenario) result(name string) (result string) {
	s.Helper()
	eventually(s.T, func() error {
		job, err := kube.BatchV1().Jobs(s.namespace).Get(s.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, condition := range job.Status.Conditions {
			if condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed {
				created := strings.Fields(s.kubectl("get", "pods", "-l", "job-name="+name, "-o", "name"))
				result = fmt.Sprintf("%s with %d pods", condition.Type, len(created))
				return nil
			}
		}
		return fmt.Errorf("job/%s has not ended: %+v", name, job.Status)
	})
	return result
}

func installControllerOnly(t *testing.T) {
	manifests, err := kube.Shipped("controller-only.yaml")
	must(t, err)
	must(t, kube.Apply(t.Context(), manifests))
	must(t, kube.AwaitLastcall(t.Context(), false))
}

func TestControllerOnly(t *testing.T) {
	must(t, kube.Uninstall(t.Context()))
	s := unmeshed.newScenario(t)
	s.job("hung", pods.Work("main", ""), failingShipper())
	s.overdueCronJob("nightly", batchv1.ForbidConcurrent, pods.Work("main", ""), failingShipper())
	s.exited("hung", "main")
	first := s.exited("nightly", "main")

	installControllerOnly(t)

	t.Run("Jobs that hung before the install complete, with no rerun", func(t *testing.T) {
		s := &scenario{T: t, namespace: s.namespace}
		contains(t, s.result("hung"), "Complete with 1 pods")
		contains(t, s.result(first.Labels["job-name"]), "Complete with 1 pods")
		pod := s.succeeds("hung")
		contains(t, s.log(pod, "shipper"), "lastcall: the workload has ended")
		contains(t, s.event(pod, "ImageReplaced").Message, "shipper")
		contains(t, s.event(pod, "WorkloadEnded").Message, "exit image")
		s.lastcall("check", "--pull").fails(3, "1 check failed").printed("ok    rbac", "a node that lacks it could not pull it")
	})

	t.Run("scenarios", func(t *testing.T) {
		basicEndings(t, route{mesh: pods.Istio, order: cluster.MeshFirst, bare: true}.scenario)
		asWithNoSidecar(t)
		oddSidecars(t)
		replaceGuards(t)
	})

	t.Run("the CronJob that its hung Job had blocked runs again", func(t *testing.T) {
		(&scenario{T: t, namespace: s.namespace}).await("nightly", "to run again",
			func(pod *corev1.Pod) bool { return pod.UID != first.UID })
	})
}

func asWithNoSidecar(t *testing.T) {
	for name, tc := range map[string]struct {
		work  string
		job   func(*batchv1.JobSpec)
		since int
	}{
		"work that succeeds":            {"", backoffLimit(1), 25},
		"work that fails":               {"-exit=1", backoffLimit(1), 25},
		"a policy that ignores 143":     {"-exit=1", onExitCodes(batchv1.PodFailurePolicyActionIgnore, "In", 137, 143), 26},
		"a policy that retries only 75": {"-exit=75", onExitCodes(batchv1.PodFailurePolicyActionFailJob, "NotIn", 75), 26},
	} {
		unmeshed.scenario(t, "the Job ends as with no sidecar, for "+name, func(s *scenario) {
			needs(s.T, tc.since, "podFailurePolicy")
			s.jobWith("job", tc.job, pods.Work("main", tc.work), failingShipper())
			s.jobWith("alone", tc.job, pods.Work("main", tc.work))
			if got, want := s.result("job"), s.result("alone"); got != want {
				s.Errorf("it is %s, and with no sidecar %s", got, want)
			}
		})
	}

	unmeshed.scenario(t, "a queue of pods that each fill the node runs through", func(s *scenario) {
		nodes, err := kube.CoreV1().Nodes().List(s.Context(), metav1.ListOptions{})
		must(s.T, err)
		most := quantities(fmt.Sprint("memory=", nodes.Items[0].Status.Allocatable.Memory().Value()*2/3))
		s.jobWith("job", func(job *batchv1.JobSpec) { job.Parallelism, job.Completions = new(int32(3)), new(int32(3)) },
			pods.Work("main", ""),
			failingShipper(func(c *corev1.Container) { c.Args, c.Resources.Requests = append(c.Args, "-drain=2s"), most }))
		contains(s.T, s.result("job"), "Complete with 3 pods")
	})
}

func oddSidecars(t *testing.T) {
	for name, edit := range map[string]func(*corev1.Container){
		"ignores SIGTERM, under a shell": script(`trap '' TERM; sleep 3600 & wait`),
		"has an image that is missing":   func(c *corev1.Container) { c.Image = "localhost/absent:dev" },
		"has a probe":                    func(c *corev1.Container) { c.ReadinessProbe = tcpProbe(8201) },
		"has variables that kill Go's runtime": func(c *corev1.Container) {
			script(`trap 'exit 143' TERM; sleep 3600 & wait`)(c)
			c.Env, c.SecurityContext, c.WorkingDir = pods.Variables("GOMEMLIMIT=512Mi"), pods.Restricted(54321), "/srv/app"
		},
	} {
		unmeshed.scenario(t, "a sidecar that "+name+" is ended", func(s *scenario) {
			s.job("job", pods.Work("main", "-for=2s"), failingShipper(edit), terminationGrace(2))
			s.succeeds("job")
		})
	}

	unmeshed.scenario(t, "a sidecar in a crash loop is ended", func(s *scenario) {
		s.job("job", pods.OnFailure, pods.Work("main", "-until-released"), failingShipper(script("exit 7")))
		s.await("job", "to back off", func(pod *corev1.Pod) bool {
			status := pods.Status(pod, "shipper")
			return status.RestartCount > 0 && status.State.Waiting != nil
		})
		s.release("job")
		contains(s.T, s.result("job"), "Complete with 1 pods")
	})

	unmeshed.scenario(t, "so is one with a restart policy of its own", func(s *scenario) {
		needs(s.T, 34, "restart policies of containers")
		s.job("job", pods.Work("main", "-for=1s"),
			failingShipper(func(c *corev1.Container) { c.RestartPolicy = new(corev1.ContainerRestartPolicyOnFailure) }))
		s.succeeds("job")
	})

	unmeshed.scenario(t, "a proxy goes after a helper that only its image made a sidecar", func(s *scenario) {
		db := corev1.Container{Name: "db", Image: pods.CloudSQLImage, Args: []string{"/cloud_sql_proxy", "-drain=4s", "-exit=143"}}
		s.job("job", pods.Work("main", "-for=1s"), pods.With(db), pods.With(pods.Istio.Idle("")), pods.Annotate(names.Method, "replace"))
		pod := s.await("job", "to have its proxy replaced", func(pod *corev1.Pod) bool { return pod.Spec.Containers[2].Image == exitImage })
		if pods.Status(pod, "db").State.Terminated == nil {
			s.Error("the helper was still running")
		}
		s.succeeds("job")
	})
}

func replaceGuards(t *testing.T) {
	unmeshed.scenario(t, "a command that the exit image lacks is left as it is", func(s *scenario) {
		s.job("job", pods.Work("main", ""), helper(""))
		s.isLeft("job", "helper", "CannotReplace", "the exit image lacks its command")
	})

	unmeshed.scenario(t, "a Job with no room for a restart is left until it has some", func(s *scenario) {
		s.jobWith("job", backoffLimit(1), pods.OnFailure, pods.Work("main", ""), failingShipper())
		contains(s.T, s.isLeft("job", "shipper", "CannotReplace", "backoffLimit of 1"), `"backoffLimit": 2`)
		s.kubectl("patch", "job", "job", "-p", `{"spec": {"backoffLimit": 2}}`)
		contains(s.T, s.result("job"), "Complete with 1 pods")
	})

	unmeshed.scenario(t, "a pod whose Secret has gone is left until it is back", secretIsGone)
	unmeshed.scenario(t, "the controlplane may set the exit image and no other", policyOnImages)
	unmeshed.scenario(t, "it may add its own two containers and no other", policyOnContainers)
}

// undisturbed demands that a sidecar still runs its own image.
func (s *scenario) undisturbed(name, sidecar string) {
	s.Helper()
	pod := s.exited(name, "main")
	replaced := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Image == exitImage })
	if status := pods.Status(pod, sidecar); replaced || status.State.Running == nil {
		s.Errorf("%s was disturbed: %v", sidecar, status)
	}
}
