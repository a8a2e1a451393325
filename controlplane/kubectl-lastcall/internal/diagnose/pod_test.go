package diagnose

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

var (
	now     = time.Unix(1_800_000_000, 0)
	builtin = profile.Builtin()
)

// step is one part of building the Facts about a Job's pod, whose workload is "app".
type step func(*Facts)

func factsAfter(steps ...step) Facts {
	f := Facts{Now: now, Profiles: builtin, Initds: map[string]*initdv1.StatusResponse{}, Pod: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "jobs", Name: "pod", Annotations: map[string]string{},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "migrate", Controller: new(true)}},
		},
		Spec:   corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"},
	}}
	for _, apply := range append([]step{with("app"), backoffLimit(6)}, steps...) {
		apply(&f)
	}
	f.Defaults = policy.Cluster{OptIn: f.Pod.Namespace == "new"}.DefaultsIn(&corev1.Namespace{})
	f = f.with(f.Pod)
	f.Rescue.Planner = policy.Planner{Image: "lastcall", ExitImage: "lastcall:exit", ByHand: true, ReplacesAny: true}
	f.Rescue.GuessedImage = f.Controller == NotInstalled
	return f
}

func with(name string, command ...string) step {
	return func(f *Facts) {
		f.Pod.Spec.Containers = append(f.Pod.Spec.Containers, corev1.Container{Name: name, Command: command})
		running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now)}}
		f.Pod.Status.ContainerStatuses = append(f.Pod.Status.ContainerStatuses,
			corev1.ContainerStatus{Name: name, Ready: true, State: running})
	}
}

func status(name string, edit func(*corev1.ContainerStatus)) step {
	return func(f *Facts) {
		statuses := f.Pod.Status.ContainerStatuses
		edit(&statuses[slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == name })])
	}
}

func exited(name string, code int32) step {
	return status(name, func(s *corev1.ContainerStatus) {
		s.State = corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error", FinishedAt: metav1.NewTime(now)},
		}
	})
}

func waitingFor(reason string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
}

func waiting(name, reason string) step {
	return status(name, func(s *corev1.ContainerStatus) { s.State, s.Ready = waitingFor(reason), false })
}

func initContainer(c corev1.Container, reason string) step {
	return func(f *Facts) {
		f.Pod.Spec.InitContainers, f.Pod.Status.Phase = append(f.Pod.Spec.InitContainers, c), corev1.PodPending
		f.Pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: c.Name, Image: "our/image", State: waitingFor(reason)}}
		waiting("app", "PodInitializing")(f)
	}
}

func event(reason, container string) step {
	return func(f *Facts) {
		f.Events = append(f.Events, corev1.Event{
			Reason: reason, InvolvedObject: corev1.ObjectReference{FieldPath: events.FieldPath(container)},
		})
	}
}

func dryRunWould(route policy.Route) step {
	event := corev1.Event{Reason: "DryRun", Action: string(route)}
	event.InvolvedObject.FieldPath = events.FieldPath(proxy)
	return func(f *Facts) { f.Events = append(f.Events, event) }
}

func proxyAnswers(response *initdv1.StatusResponse) step {
	return func(f *Facts) { f.Initds[proxy] = response }
}

func holding(holds bool) step { return proxyAnswers(&initdv1.StatusResponse{HoldsOthers: &holds}) }

func serving(name string) step {
	return func(f *Facts) {
		specs := f.Pod.Spec.Containers
		specs[slices.IndexFunc(specs, func(c corev1.Container) bool { return c.Name == name })].ReadinessProbe = &corev1.Probe{}
	}
}

func fromCloudSQL(f *Facts) { f.Pod.Spec.Containers[1].Image = "cloudsql-docker/gce-proxy:1" }

func annotated(key, text string) step  { return func(f *Facts) { f.Pod.Annotations[key] = text } }
func under(controller Controller) step { return func(f *Facts) { f.Controller = controller } }

const proxy = "istio-proxy"

var (
	injected = with(proxy, policy.InjectedPath, "--", "pilot-agent")
	bare     = with(proxy)
	done     = exited("app", 0)
	notReady = status(proxy, func(s *corev1.ContainerStatus) { s.Ready = false })
	noInitd  = event("NoInitd", proxy)
	native   = annotated(names.Injected, `{"method": {"name": "native"}, "native": [{"container": "db"}]}`)
)

func backoffLimit(limit int32) step {
	return func(f *Facts) { f.Job = &policy.Job{BackoffLimit: limit} }
}

func notOptedIn(f *Facts)  { f.Pod.Namespace = "new" }
func later(f *Facts)       { f.Now = now.Add(time.Hour) }
func onFailure(f *Facts)   { f.Pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }
func hostNetwork(f *Facts) { f.Pod.Spec.HostNetwork = true }
func failed(f *Facts)      { f.Pod.Status.Phase = corev1.PodFailed }

func awaits(f *Facts) {
	f.Pod.Spec.Containers[0].Command = []string{
		policy.InjectedPath, "await", "--hold-for=/a/istio-proxy.ready", "--hold-timeout=2m", "--", "app",
	}
}

func hooked(f *Facts) {
	hook := &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{policy.InjectedPath, "await"}}}
	f.Pod.Spec.Containers[1].Lifecycle = &corev1.Lifecycle{PostStart: hook}
}

func unscheduled(f *Facts) {
	f.Pod.Status = corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse}}}
}

type expectation struct {
	steps        []step
	reason       reason.Reason
	message, fix string
}

func (want expectation) check(t *testing.T, name string) Diagnosis {
	t.Helper()
	got := Pod(factsAfter(want.steps...))
	fix := remedy{got.Remedy, got.Fix}.String()
	if got.Reason != want.reason || !strings.Contains(got.Message, want.message) || !strings.Contains(fix, want.fix) ||
		want.fix == "" && fix != "" {
		t.Errorf("%s: got %+v\nwant %s, %q and the fix %q", name, got, want.reason, want.message, want.fix)
	}
	return got
}

func TestWhatAWorkloadIsWaitingFor(t *testing.T) {
	const log, describe = "kubectl logs -n jobs pod -c istio-proxy", "kubectl describe pod -n jobs pod"
	restarting := &initdv1.StatusResponse{State: initdv1.State_STATE_RESTARTING, Restarts: 4, LastExitCode: new(int32(7))}
	db := corev1.Container{Name: "db", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}
	for name, want := range map[string]expectation{
		"nothing":       {[]step{injected, awaits, serving(proxy)}, "WorkloadRunning", "waiting for container app", ""},
		"a retry":       {[]step{injected, onFailure, exited("app", 1)}, "WorkloadRetrying", "will be retried", ""},
		"a node":        {[]step{injected, unscheduled}, "WorkloadRunning", "no node", describe},
		"its own image": {[]step{injected, waiting("app", "ErrImagePull")}, "WorkloadRunning", "app cannot start: ErrImagePull", describe},
		"the proxy's image": {
			[]step{injected, awaits, waiting(proxy, "ErrImagePull")}, "WorkloadRunning", "istio-proxy cannot start", describe,
		},
		"an init container": {
			[]step{injected, initContainer(corev1.Container{Name: "clone"}, "")}, "WorkloadRunning", "init container clone", "",
		},
		"our image": {
			[]step{injected, initContainer(corev1.Container{Name: "lastcall-install"}, "ImagePullBackOff")}, "CannotPullInitd",
			"our/image", "check -n jobs --pull",
		},
		"the hold":            {[]step{injected, awaits, notReady}, reason.WorkloadHeld, "held until istio-proxy is ready", log},
		"a hold that is over": {[]step{injected, awaits, notReady, later}, "WorkloadRunning", "istio-proxy is not ready", log},
		"the hook": {
			[]step{injected, hooked, waiting("app", "PodInitializing"), waiting(proxy, "PodInitializing")}, reason.WorkloadHeld,
			"istio-proxy", "holdTimeout",
		},
		"a native sidecar": {[]step{native, initContainer(db, "")}, reason.WorkloadHeld, "held until db is ready", "-c db"},
		"a dead sidecar":   {[]step{injected, exited(proxy, 137)}, reason.SidecarDown, "istio-proxy has exited 137 for good", log},
		"the kubelet's restart": {
			[]step{injected, onFailure, exited(proxy, 137)}, reason.SidecarDown, "for the kubelet to restart it", log,
		},
		"initd's restart": {[]step{injected, awaits, notReady, proxyAnswers(restarting)}, reason.SidecarDown, "exit code 7", log},

		"a proxy with no probe":  {[]step{injected, awaits}, "WorkloadRunning", "may still be held until istio-proxy is ready", log},
		"whose initd holds":      {[]step{injected, awaits, holding(true)}, reason.WorkloadHeld, "held until istio-proxy is ready", log},
		"whose initd has let go": {[]step{injected, awaits, holding(false)}, "WorkloadRunning", "waiting for container app", ""},

		"an unnamed sidecar": {
			[]step{with("db"), serving("db"), done}, "MaybeSidecar", "db, although app has ended. Is that a sidecar?",
			"db may be a sidecar, because it has a port or a readiness probe",
		},
		"one beside others": {
			[]step{injected, with("db"), serving("db"), with("logs"), with("upload"), annotated(names.Sidecars, "logs"), done},
			"MaybeSidecar", "Is that a sidecar?", "kubectl annotate pod -n jobs pod --overwrite lastcall.dev/sidecars=db,logs",
		},
		"one beside a proxy that is not ready": {
			[]step{injected, notReady, with("log-sidecar"), done}, "MaybeSidecar", "Is that a sidecar?", "its name says so",
		},
		"a proxy under a shell": {
			[]step{with("db", "sh", "-c", "/cloud_sql_proxy"), fromCloudSQL, exited("app", 3)}, "MaybeSidecar", "db",
			"its command starts cloud_sql_proxy",
		},
		"a dump from that image":   {[]step{with("db", "sh", "-c", "pg_dump"), fromCloudSQL, done}, "NoSidecar", "counts as work", ""},
		"a helper that has failed": {[]step{with("notify"), exited("notify", 1)}, "NoSidecar", "waiting for app", ""},
		"one that came first":      {[]step{with("migrate"), serving("migrate"), exited("app", 1)}, "NoSidecar", "counts as work", ""},
		"work that serves metrics": {[]step{serving("app"), with("notify"), exited("notify", 0)}, "NoSidecar", "counts as work", ""},
		"Airflow's result":         {[]step{with("airflow-xcom-sidecar"), done}, "NoSidecar", "no sidecar", ""},
		"work that was named": {
			[]step{injected, with("db"), annotated(names.Workload, "app,db"), done}, "WorkloadRunning", "waiting for container db", "",
		},
		"Argo's upload": {[]step{injected, with("wait"), done}, "WorkloadRunning", "waiting for wait", ""},
		"no sidecar":    {[]step{with("db")}, "NoSidecar", "no sidecar", ""},
		"the end":       {[]step{injected, exited("app", 3), exited(proxy, 0), failed}, "Finished", "failed; app exited 3", ""},
	} {
		want.check(t, name)
	}
}

func TestWhyAFinishedPodRunsOn(t *testing.T) {
	const (
		stop     = "kubectl lastcall stop -n jobs pod"
		rescue   = "kubectl lastcall rescue -n jobs pod"
		setPhase = rescue + " --set-phase"
	)
	swapped, none := proxyAnswers(&initdv1.StatusResponse{}), proxyAnswers(nil)
	const sql = "cloud-sql-proxy"
	for name, want := range map[string]expectation{
		"a moment":                    {[]step{injected}, "WorkloadEnded", "stopping istio-proxy", ""},
		"an initd that has just gone": {[]step{bare, none}, "WorkloadEnded", "stopping istio-proxy", ""},
		"too long":                    {[]step{injected, later}, "WorkloadEnded", "stopping", stop},
		"an uninstall": {
			[]step{injected, under(NotInstalled), event("WorkloadEnded", "other")}, reason.NoController, "not installed", stop,
		},
		"an uninstall, when swapped": {[]step{bare, swapped, under(NotInstalled)}, reason.NoController, "not installed", stop},
		"no installation yet": {
			[]step{bare, none, under(NotInstalled)}, "NoInitd", "no initd in istio-proxy, and Lastcall is not installed",
			rescue + ` --image "$IMAGE"`,
		},
		"no replicas":                {[]step{injected, under(NoReplicas)}, reason.NoController, "is running", stop},
		"no ready replicas":          {[]step{injected, under(NotReady)}, reason.NoController, "is ready", stop},
		"a replica that still works": {[]step{injected, under(NotReady), event("Refused", proxy)}, "Refused", "refused", stop},
		"another namespace":          {[]step{bare, none, under(NotWatching)}, reason.NoController, "does not watch", rescue},
		"a dry run": {[]step{bare, under(DryRun), dryRunWould(policy.ByInitd), swapped}, "DryRun",
			"would be stopping", stop},
		"a dry run that could not": {[]step{bare, none, under(DryRun)}, "NoInitd", "no initd", rescue},
		"a firewall":               {[]step{injected, event("Unreachable", proxy)}, "Unreachable", "cannot reach", stop},
		"the host network":         {[]step{injected, hostNetwork, later}, "WorkloadEnded", "stopping", setPhase},

		"no initd":                  {[]step{bare, noInitd, none}, "NoInitd", "no initd in istio-proxy", rescue},
		"strict mTLS":               {[]step{bare, noInitd, swapped}, "Unreachable", "the mesh turns the controlplane's call away", stop},
		"one or the other":          {[]step{bare, noInitd}, "NoInitd", "there is none, or the mesh intercepts", rescue},
		"an Event that has expired": {[]step{bare, later}, "NoInitd", "there is none, or", rescue},
		"a later stage with none": {
			[]step{bare, with("vault-agent", policy.InjectedPath, "--"), under(NoReplicas)}, reason.NoController, "", rescue,
		},
		"a rescue that would fail": {[]step{with(sql, "/odd"), event("NoInitd", sql)}, "NoInitd", sql, setPhase},
	} {
		want.steps = append(want.steps, done)
		got := want.check(t, name)
		if got.Hangs() != (want.fix != "") || got.Hangs() && got.Outcome.Work != policy.WorkSucceeded {
			t.Errorf("%s: stuck is %v, and %s", name, got.Stuck, got.Outcome)
		}
	}
}

func TestTheWebhooksReasonIsGivenOnce(t *testing.T) {
	if got := Pod(factsAfter(bare, done, noInitd, event("NotWrapped", ""), proxyAnswers(nil))); len(got.Details) != 2 {
		t.Errorf("want the two Events: %q", got.Details)
	}
}
