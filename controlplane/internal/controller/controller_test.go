package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

// fixture runs a controller on a fake API and a fake clock. A pod's name says how its initd behaves.
type fixture struct {
	*testing.T
	*Controller
	mu       sync.Mutex
	calls    map[string]int
	recorded []reason.Reason
}

func withController(t *testing.T, test func(*fixture)) {
	withConfiguredController(t, func(*Config) {}, test)
}

func withConfiguredController(t *testing.T, configure func(*Config), test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, calls: map[string]int{}}
		config := Config{
			Client: fake.NewSimpleClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "jobs"}}), Profiles: profile.Builtin(),
			Sender: f, Patcher: f, Jobs: fake.NewSimpleClientset().BatchV1(),
			Notes: inject.NotesOn, Metrics: metrics.New(), Log: zerolog.Nop(),
			Record: func(event events.Event) {
				f.mu.Lock()
				defer f.mu.Unlock()
				f.recorded = append(f.recorded, event.Reason)
			},
		}
		configure(&config)
		f.Controller = New(config)
		go f.Controller.Run(t.Context())
		time.Sleep(time.Second)
		test(f)
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for the calls in flight
	})
}

func (f *fixture) Call(_ context.Context, pod *policy.Pod, job *policy.Job, sidecar policy.Container) (bool, *delivery.Failure) {
	f.mu.Lock()
	f.calls[fmt.Sprint("exit with ", pod.ExitCodeFor(sidecar, job))]++
	f.calls[pod.Name]++
	f.mu.Unlock()
	switch {
	case pod.Name == "fatal":
		panic("a bug")
	case strings.HasPrefix(pod.Name, "silent"):
		time.Sleep(time.Second)
		return false, &delivery.Failure{Reason: reason.Unreachable}
	case strings.HasPrefix(pod.Name, "bare"):
		return false, &delivery.Failure{Reason: reason.NoInitd, NoInitd: true}
	}
	return pod.Name != "second", nil
}

func (f *fixture) Probe(_ context.Context, pod *policy.Pod, _ policy.Container) *delivery.Failure {
	switch {
	case pod.Name == "bare":
		return &delivery.Failure{Reason: reason.NoInitd}
	case pod.Name == "distrustful":
		return &delivery.Failure{Reason: reason.Refused}
	case strings.HasPrefix(pod.Name, "silent"):
		return &delivery.Failure{Reason: reason.Unreachable}
	}
	return nil
}

func (f *fixture) TellEnded(_ context.Context, pod *policy.Pod, sidecar policy.Container, ended string) *delivery.Failure {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls[sidecar.Name+" hears of "+ended]++
	if pod.Name == "silent" {
		return &delivery.Failure{Reason: reason.Unreachable}
	}
	return nil
}

func (f *fixture) TellDeleted(_ context.Context, _ *policy.Pod, sidecar policy.Container) *delivery.Failure {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls[sidecar.Name+" hears of the deletion"]++
	return nil
}

func (f *fixture) CanAnnotate(pod *policy.Pod, _ policy.Container) bool {
	return pod.Name == "silent" || pod.Name == "distrustful"
}

func (f *fixture) Annotate(context.Context, *policy.Pod, *policy.Job, []policy.Container) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls["annotations"]++
	return nil
}

func (f *fixture) Reannotate(context.Context, *policy.Pod, *policy.Job, []policy.Container) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls["reannotations"]++
	return nil
}

// put creates or replaces a pod whose workload has just ended.
func (f *fixture) put(name string, edits ...func(*corev1.Pod)) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: name, UID: types.UID(name)},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyOnFailure, Containers: []corev1.Container{{Name: "main"}, {Name: "istio-proxy"}},
		},
		Status: corev1.PodStatus{PodIP: "127.0.0.1", ContainerStatuses: []corev1.ContainerStatus{
			{Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.Now()}}},
			{Name: "istio-proxy", ContainerID: "first", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	pods := f.Client.CoreV1().Pods(pod.Namespace)
	if _, err := pods.Update(f.Context(), pod, metav1.UpdateOptions{}); err != nil {
		_, _ = pods.Create(f.Context(), pod, metav1.CreateOptions{})
	}
	synctest.Wait()
}

func annotated(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

func (f *fixture) after(d time.Duration, pod string) (calls int, recorded []reason.Reason) {
	time.Sleep(d)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls[pod], slices.Clone(f.recorded)
}

func (f *fixture) expect(d time.Duration, pod string, calls int, recorded ...reason.Reason) {
	f.Helper()
	if got, gotRecorded := f.after(d, pod); got != calls || !slices.Equal(gotRecorded, recorded) {
		f.Errorf("%s was called %d times, with Events %q; want %d and %q", pod, got, gotRecorded, calls, recorded)
	}
}

func TestEachRunOfASidecarIsStoppedOnce(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("job")
		f.put("job", annotated("unrelated", "change"))
		f.expect(time.Hour, "job", 1, reason.WorkloadEnded)
		f.put("job", func(pod *corev1.Pod) { pod.Status.ContainerStatuses[1].ContainerID = "second" })
		f.expect(0, "job", 2, reason.WorkloadEnded, reason.WorkloadEnded)

		_ = f.Client.CoreV1().Pods("jobs").Delete(f.Context(), "job", metav1.DeleteOptions{})
		synctest.Wait()
		if len(f.progress.tasks) > 0 {
			t.Errorf("remembered: %v", f.progress.tasks)
		}
	})
}

func TestOnlyTheFirstReplicaRecordsTheStop(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("second")
		f.expect(time.Hour, "second", 1)
	})
}

func TestNoInitdGetsOneWarningAndNoHotLoop(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("bare")
		calls, recorded := f.after(10*time.Minute, "bare")
		if calls < 20 || calls > 32 || !slices.Equal(recorded, []reason.Reason{"NoInitd"}) {
			t.Errorf("%d calls in ten minutes, with Events %q", calls, recorded)
		}
		if overdue := f.Overdue(time.Now()); overdue.ByReason["NoInitd"] != 1 {
			t.Errorf("overdue: %v", overdue)
		}
	})
}

func TestARetryDecidesAfresh(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("bare")
		f.put("bare", func(pod *corev1.Pod) {
			pod.UID, pod.Status.ContainerStatuses[0].State = "a new pod", corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
		})
		f.expect(time.Hour, "bare", 1)
	})
}

func TestSilentPodsHoldNobodyUp(t *testing.T) {
	withController(t, func(f *fixture) {
		for i := range 10 * workers {
			f.put(fmt.Sprint("silent-", i))
		}
		f.put("job")
		f.expect(10*workerWait, "job", 1, reason.WorkloadEnded) // before the first of them has timed out
	})
}

func TestLingerEndsWithNoFurtherUpdate(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("job", annotated(names.Linger, "30"))
		f.expect(30*time.Second, "job", 0)
		f.expect(time.Second, "job", 1, reason.WorkloadEnded)
	})
}

func TestAPodWaitsUntilItsNamespaceIsKnown(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("job", func(pod *corev1.Pod) { pod.Namespace = "new" })
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "new", Labels: map[string]string{names.Enabled: "false"}}}
		_, _ = f.Client.CoreV1().Namespaces().Create(f.Context(), namespace, metav1.CreateOptions{})
		f.expect(time.Hour, "job", 0)
		namespace.Labels = nil
		_, _ = f.Client.CoreV1().Namespaces().Update(f.Context(), namespace, metav1.UpdateOptions{})
		f.expect(0, "job", 1, reason.WorkloadEnded)
	})
}

func TestANamespacesAnnotationReachesAPodThatIsStuckAlready(t *testing.T) {
	withController(t, func(f *fixture) {
		annotate := func(annotations map[string]string) {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "jobs", Annotations: annotations}}
			_, _ = f.Client.CoreV1().Namespaces().Update(f.Context(), namespace, metav1.UpdateOptions{})
			synctest.Wait()
		}
		annotate(map[string]string{names.Linger: "24h"})
		f.put("job")
		f.expect(time.Hour, "job", 0)
		annotate(nil)
		f.expect(0, "job", 1, reason.WorkloadEnded)
	})
}

func TestTheWebhookLearnsOfANamespaceThatTheCacheHasNotSeen(t *testing.T) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: "new", Labels: map[string]string{names.Enabled: "true"}, Annotations: map[string]string{names.Sidecars: "db"},
	}}
	c := New(Config{Client: fake.NewSimpleClientset(namespace), Cluster: policy.Cluster{OptIn: true}, Metrics: metrics.New()})
	if defaults := c.LookUpDefaults(t.Context(), "new"); defaults.LeftOut() || defaults.Namespace[names.Sidecars] != "db" {
		t.Errorf("got %+v", defaults)
	}
}

func TestWhatInitdReportsBecomesEventsAndMetrics(t *testing.T) {
	var recorded []string
	ids := map[string]string{}
	c := New(Config{Client: fake.NewSimpleClientset(), Metrics: metrics.New(), Record: func(event events.Event) {
		recorded = append(recorded, fmt.Sprint(event.Container, " ", ids[event.Occasion], " ", event.Reason))
		event.Count()
	}})
	run := func(id, message string) corev1.ContainerState {
		ids[policy.RunOf(id).String()] = id
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ContainerID: id, Message: message}}
	}
	c.recordReports(&corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
		{Name: "main", State: run("a", "its own words")},
		{
			Name: "proxy", LastTerminationState: run("b", `initd: {"restarts":2}`),
			State: run("c", `initd: {"restarts":3,"exitCode":143,"fastPath":true}`),
		},
		{Name: "agent", State: run("d", "its own words\n"+`initd: {"exitCode":137,"killed":true,"byAnnotation":true}`)},
	}}})

	want := []string{
		"proxy b SidecarRestarted", "proxy c WorkloadEnded", "proxy c SidecarRestarted", "proxy c SidecarExitCode",
		"agent d SidecarKilled", "agent d WorkloadEnded",
	}
	if !slices.Equal(recorded, want) {
		t.Errorf("got %q", recorded)
	}
	counts := []float64{
		testutil.ToFloat64(c.Metrics.SidecarRestarts), testutil.ToFloat64(c.Metrics.SidecarKills),
		testutil.ToFloat64(c.Metrics.SidecarFailures),
		testutil.ToFloat64(c.Metrics.Stops.WithLabelValues(metrics.RouteTombstone, metrics.ResultStopped)),
		testutil.ToFloat64(c.Metrics.Stops.WithLabelValues(metrics.RouteAnnotation, metrics.ResultStopped)),
	}
	if !slices.Equal(counts, []float64{5, 1, 1, 1, 1}) {
		t.Errorf("restarts, kills, failures, and the stops on each route are %v", counts)
	}
}

func TestAPodThatIsListedAgainIsNotHeldTwice(t *testing.T) {
	withController(t, func(f *fixture) {
		version := func(resourceVersion string) *corev1.Pod {
			return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: "job", UID: "job", ResourceVersion: resourceVersion}}
		}
		f.put("job", func(pod *corev1.Pod) { pod.ResourceVersion = "1" })
		cached := f.scopes.pod(cache.NewObjectName("jobs", "job"))
		if f.summarize(version(cached.resourceVersion)) != cached || f.summarize(version("a later one")) == cached {
			t.Error("want the cached entry for the same version, and a new one for another")
		}
	})
}

func TestASidecarThatOutlivesItsAnnotationGetsOneMore(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("silent")
		for _, step := range []struct {
			wait time.Duration
			want int
		}{{reannotateAfter, 0}, {reannotateAfter, 1}, {time.Hour, 1}} {
			if got, _ := f.after(step.wait, "reannotations"); got != step.want {
				t.Errorf("after another %s it was annotated again %d times, want %d", step.wait, got, step.want)
			}
		}
	})
}

func TestAPodThatNeverAnswersCostsLittle(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("silent")
		callsBefore, _ := f.after(time.Hour, "silent")
		annotationsBefore, _ := f.after(0, "annotations")
		calls, recorded := f.after(10*time.Hour, "silent")
		annotations, _ := f.after(0, "annotations")
		calls, annotations = calls-callsBefore, annotations-annotationsBefore
		if calls < 100 || calls > 120 || annotations < 9 || annotations > 10 {
			t.Errorf("%d calls and %d annotations in ten hours", calls, annotations)
		}
		// Nothing says that it was stopped.
		if !slices.Equal(recorded, []reason.Reason{reason.StopWritten, "Unreachable"}) {
			t.Errorf("the Events are %q", recorded)
		}
	})
}

func TestADryRunPromisesOnlyWhatItCouldDo(t *testing.T) {
	withConfiguredController(t, func(c *Config) { c.DryRun = true }, func(f *fixture) {
		f.put("bare")
		f.expect(time.Minute, "bare", 0, reason.DryRun, "NoInitd") // the first says what would follow
		f.put("job")
		f.expect(time.Minute, "job", 0, reason.DryRun, "NoInitd", reason.DryRun, reason.DryRun)
	})
}

func TestADryRunCountsOnTheAnnotationOnlyWhereItMustWork(t *testing.T) {
	injected := []string{policy.InjectedPath, "--", "proxy"}
	for _, tc := range []struct {
		pod     string
		command []string
		want    reason.Reason
	}{
		{"silent", injected, reason.DryRun},
		{"silent", nil, "Unreachable"},
		{"silent-with-no-annotations", injected, "Unreachable"},
		{"distrustful", injected, "Refused"},
	} {
		withConfiguredController(t, func(c *Config) { c.DryRun = true }, func(f *fixture) {
			f.put(tc.pod, func(pod *corev1.Pod) { pod.Spec.Containers[1].Command = tc.command })
			f.expect(time.Minute, "annotations", 0, reason.DryRun, tc.want)
		})
	}
}

func TestAForbiddenNamespaceHoldsUpNoOther(t *testing.T) {
	utilruntime.ErrorHandlers = nil // they keep the real time, and would sleep until the fake clock gets there
	for _, resource := range []string{"pods", "namespaces"} {
		client := fake.NewSimpleClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "jobs"}})
		client.PrependReactor("list", resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
			name, _ := action.(clienttesting.ListAction).GetListRestrictions().Fields.RequiresExactMatch("metadata.name")
			return action.GetNamespace() == "gone" ||
				name == "gone", nil, apierrors.NewForbidden(corev1.Resource(resource), "", errors.New("no Role"))
		})
		withConfiguredController(t, func(c *Config) { c.Client, c.Namespaces = client, []string{"gone", "jobs"} }, func(f *fixture) {
			f.put("job")
			f.expect(0, "job", 1, reason.WorkloadEnded)
			if !f.PodsListed() || f.Unwatched() != 1 {
				f.Errorf("with no %s, synced is %v, and %d namespaces are unwatched", resource, f.PodsListed(), f.Unwatched())
			}
		})
	}
}

func never(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }

func TestAStopCarriesTheWorkloadsCodeUnlessItsJobCannotBeRead(t *testing.T) {
	jobs := fake.NewSimpleClientset()
	jobs.PrependReactor("get", "jobs", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("down") })
	withConfiguredController(t, func(config *Config) { config.Jobs = jobs.BatchV1() }, func(f *fixture) {
		f.put("alone", never, betweenRetries)
		f.expect(0, "exit with 1", 1, reason.WorkloadEnded)
		f.put("owned", never, betweenRetries, func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "job", Controller: new(true)}}
		})
		f.expect(0, "exit with 0", 1, reason.WorkloadEnded, reason.WorkloadEnded)
	})
}

func TestANamespaceFailsToPullForAsLongAsOneOfItsPodsDoes(t *testing.T) {
	installerIs := func(reason string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
			pod.Status = corev1.PodStatus{
				Phase: corev1.PodPending, InitContainerStatuses: []corev1.ContainerStatus{{Name: "lastcall-install", State: waiting}},
			}
		}
	}
	withController(t, func(f *fixture) {
		for _, step := range [][2]string{{"PodInitializing", ""}, {"ImagePullBackOff", "job"}, {"PodInitializing", ""}} {
			f.put("job", installerIs(step[0]))
			if got, elsewhere := f.PodFailingToPull("jobs"), f.PodFailingToPull("other"); got != step[1] || elsewhere != "" {
				t.Errorf("%s: got %q, and %q in another namespace", step[0], got, elsewhere)
			}
		}
	})
}
