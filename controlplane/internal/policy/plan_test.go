package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
)

var (
	byDefault = Planner{Image: "lastcall:test", ExitImage: "lastcall:test-exit", ExcludedNamespaces: []string{"kube-system"}}
	replacing = Planner{Image: byDefault.Image, ExitImage: byDefault.ExitImage, ReplacesAny: true}
	byHand    = Planner{Image: byDefault.Image, ExitImage: byDefault.ExitImage, ReplacesAny: true, ByHand: true}
	forced    = Planner{Image: byDefault.Image, ExitImage: byDefault.ExitImage, ReplacesAny: true, ByHand: true, Force: true}

	marked = annotated("sidecar.istio.io/status", "{}")
	failed = container("main", exited(1))
)

func command(words ...string) func(*corev1.Container) {
	return func(c *corev1.Container) { c.Command = words }
}

func istio(edits ...func(*corev1.Container)) edit { return istioIn(running, edits...) }

func istioIn(status *corev1.ContainerStatus, edits ...func(*corev1.Container)) edit {
	return func(pod *corev1.Pod) { marked(pod); container("istio-proxy", status, edits...)(pod) }
}

// agent is a sidecar by its name alone, so nothing is known of its exit code.
func agent(edits ...func(*corev1.Container)) edit { return container("vault-agent", running, edits...) }

func hook(c *corev1.Container)  { c.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{}} }
func probe(c *corev1.Container) { c.ReadinessProbe = &corev1.Probe{} }

// ourHook is the webhook's, around the container's own.
func ourHook(own launch.Hook) func(*corev1.Container) {
	command := append([]string{InjectedPath}, launch.PreStop{Lock: "/lock", Then: own}.Args()...)
	return func(c *corev1.Container) {
		c.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}}
	}
}

func startedAgo(d time.Duration, ready bool) *corev1.ContainerStatus {
	return &corev1.ContainerStatus{
		Ready: ready, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now.Add(-d))}},
	}
}

func labelled(labels map[string]string) edit { return func(pod *corev1.Pod) { pod.Labels = labels } }

func ownedBy(apiVersion, kind string) edit {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "owner", Controller: new(true)}}
	}
}

var inJob = ownedBy("batch/v1", "Job")

// world is a pod in which no initd answers, and what happens to it. It plays the API server and the kubelet.
type world struct {
	Planner
	Evidence
	pod *corev1.Pod
	now time.Time
}

func newWorld(planner Planner, edits ...edit) *world {
	w := &world{Planner: planner, Evidence: Evidence{Answers: map[string]Answer{}}, pod: newPod(edits...), now: now}
	for i, status := range w.pod.Status.ContainerStatuses {
		w.Answers[status.Name], w.pod.Status.ContainerStatuses[i].ContainerID = NoInitdThere, "runtime://first-run-of-"+status.Name
	}
	return w
}

func (w *world) plan() Plan { return w.Plan(Summarize(w.pod, profiles), w.Evidence, w.now) }

// outline is the actions that are due, or else the cause.
func (w *world) outline() string {
	plan, verbs := w.plan(), map[Action]string{Call: "call", Signal: "signal", Rehearse: "rehearse", Replace: "replace"}
	var parts []string
	for _, step := range slices.Concat(plan.With(Call), plan.Next()) {
		parts = append(parts, verbs[step.Action]+" "+step.Sidecar.Name)
	}
	if plan.Cause.Lasts() {
		parts = append(parts, fmt.Sprintf("%s: %s", plan.Cause.Reason, plan.Cause))
	} else if len(parts) == 0 {
		parts = append(parts, "wait: "+plan.Cause.Why)
	}
	return strings.Join(append(parts, plan.Risks...), ", ")
}

// expect takes words that must be in the outline, of which the first must start it.
func (w *world) expect(t *testing.T, wants ...string) {
	t.Helper()
	got := w.outline()
	if !strings.HasPrefix(got, wants[0]) || slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(got, want) }) {
		t.Errorf("got %q, want %q", got, wants)
	}
}

// take carries out the next steps. Each container that they add gets that state.
func (w *world) take(state corev1.ContainerState) {
	summary, steps := Summarize(w.pod, profiles), w.plan().Next()
	if state.Terminated != nil {
		state.Terminated = &corev1.ContainerStateTerminated{ExitCode: state.Terminated.ExitCode, FinishedAt: metav1.NewTime(w.now)}
	}
	for _, step := range steps {
		if step.Action == Replace {
			annotated(names.Replaced, ReplacedRecord(w.pod, steps))(w.pod)
			w.pod.Spec.Containers[slices.Index(Names(summary.Containers), step.Sidecar.Name)].Image = w.ExitImage
			continue
		}
		added := w.ContainerFor(w.pod, summary, step)
		w.pod.Spec.EphemeralContainers = slices.Insert(w.pod.Spec.EphemeralContainers, 0, added) // as a patch does
		w.pod.Status.EphemeralContainerStatuses = append(w.pod.Status.EphemeralContainerStatuses,
			corev1.ContainerStatus{Name: added.Name, State: state})
	}
}

func (w *world) status(name string) *corev1.ContainerStatus {
	statuses := w.pod.Status.ContainerStatuses
	return &statuses[slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == name })]
}

func (w *world) later(d time.Duration) { w.now = w.now.Add(d) }

var passes = exited(0).State

func stalls(reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func TestTheFirstStep(t *testing.T) {
	const unasked, cannot, harm = "NoInitd", "CannotReplace", "LeftRunning"
	injected, asksForIt := command(InjectedPath, "--"), annotated(names.Method, "replace")
	crashed := container("openbao-agent", exited(7))
	native := func(pod *corev1.Pod) {
		pod.Spec.InitContainers = []corev1.Container{{Name: "uploader", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
	}
	oneKeyOf := func(source corev1.VolumeSource) edit {
		return func(pod *corev1.Pod) {
			pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}}
			agent(func(c *corev1.Container) {
				c.VolumeMounts = []corev1.VolumeMount{{Name: "v", MountPath: "/v", SubPath: "a"}}
			})(pod)
		}
	}
	oneKey := oneKeyOf(corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{}})
	script := []edit{annotated("vault.hashicorp.com/agent-inject-status", "injected"), agent(command("/bin/sh", "-ec"))}
	shared := func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) }
	queued := map[string]string{"kueue.x-k8s.io/managed": "true"}
	for name, tc := range map[string]struct {
		planner Planner
		edits   []edit
		want    []string
	}{
		"our initd":                 {byDefault, []edit{done, istio(injected)}, []string{"call istio-proxy"}},
		"a mesh's proxy":            {byDefault, []edit{done, istio()}, []string{"signal istio-proxy"}},
		"even where it may replace": {replacing, []edit{done, istio(), asksForIt}, []string{"signal istio-proxy"}},
		"a proxy with a hook":       {byDefault, []edit{done, istio(hook)}, []string{"signal istio-proxy"}},
		"a name alone":              {byDefault, []edit{done, proxy}, []string{unasked, "may not exit 0", "nobody has asked"}},
		"a proxy under a shell":     {byDefault, []edit{done, istio(command("sh", "-c"))}, []string{unasked, "may not exit 0"}},
		"an injector's script":      {byDefault, append(script, done), []string{"signal vault-agent"}},
		"whose shell is not PID 1":  {byDefault, append(script, done, shared), []string{unasked, "may not exit 0"}},
		"work that has failed":      {byDefault, []edit{failed, agent()}, []string{"signal vault-agent"}},
		"and a hook":                {byDefault, []edit{failed, agent(hook)}, []string{unasked, "preStop hook"}},
		"and only our hook":         {byDefault, []edit{failed, agent(ourHook(launch.Hook{}))}, []string{"signal vault-agent"}},
		"and ours around its own": {
			byDefault, []edit{failed, agent(ourHook(launch.Hook{Sleep: &launch.SleepHook{Seconds: 1}}))}, []string{unasked, "preStop hook"},
		},
		"and a restart of its own":  {byDefault, []edit{failed, agent(own("OnFailure"))}, []string{unasked, "may not exit 0"}},
		"work that runs":            {replacing, []edit{container("main", running), istio(), agent()}, []string{"wait"}},
		"work that will be retried": {replacing, []edit{onFailure, failed, istio()}, []string{"wait"}},
		"a linger":                  {replacing, []edit{done, istio(), annotated(names.Linger, "1h")}, []string{"wait"}},
		"an excluded namespace": {
			byDefault, []edit{done, istio(), func(p *corev1.Pod) { p.Namespace = "kube-system" }}, []string{unasked},
		},
		"a proxy that is starting":   {byDefault, []edit{done, istioIn(startedAgo(time.Second, true))}, []string{"wait", "has started"}},
		"one whose probe has passed": {byDefault, []edit{done, istioIn(startedAgo(time.Second, true), probe)}, []string{"signal"}},
		"one whose probe has not":    {replacing, []edit{done, istioIn(startedAgo(20*time.Second, false), probe)}, []string{"wait"}},
		"and never does": {
			byDefault, []edit{done, istioIn(startedAgo(time.Hour, false), probe)}, []string{unasked, "not ready"},
		},

		"a request":                {byDefault, []edit{done, agent(), asksForIt}, []string{"rehearse vault-agent"}},
		"an install that replaces": {replacing, []edit{done, agent()}, []string{"rehearse vault-agent"}},
		"a crash loop":             {replacing, []edit{done, onFailure, istioIn(backingOff)}, []string{"rehearse istio-proxy"}},
		"another command":          {replacing, []edit{done, agent(command("/odd"))}, []string{cannot, "lacks its command"}},
		"an initd put in by hand":  {replacing, []edit{done, agent(command("/opt/initd", "--"))}, []string{cannot, "lacks its command"}},
		"a later sidecar's":        {replacing, []edit{done, agent(), istio(command("/odd"))}, []string{cannot, "in istio-proxy"}},
		"one key of a ConfigMap":   {replacing, []edit{done, oneKey}, []string{cannot, "subPath"}},
		"a part of an emptyDir":    {replacing, []edit{done, oneKeyOf(corev1.VolumeSource{})}, []string{"rehearse"}},
		"a rule that restarts the pod": {
			replacing, []edit{done, agent(own("Never"), rule("RestartAllContainers", "In", 143))}, []string{cannot, "restart rule"},
		},
		"Kueue's pod":  {replacing, []edit{done, agent(), labelled(queued)}, []string{cannot, "profile kueue"}},
		"with a proxy": {replacing, []edit{done, istio(), labelled(queued)}, []string{"signal"}},
		"one of a group": {
			replacing, []edit{done, agent(),
				labelled(map[string]string{"kueue.x-k8s.io/managed": "", "kueue.x-k8s.io/pod-group-name": ""})}, []string{"rehearse"},
		},
		"Volcano's": {replacing, []edit{done, agent(), labelled(map[string]string{"volcano.sh/job-name": "a"})}, []string{cannot}},
		"Tekton's":  {replacing, []edit{done, agent(), istio(command("/initd", "--")), tektons}, []string{unasked, "turned off"}},

		"a sidecar has crashed": {replacing, []edit{done, crashed, istio()}, []string{harm, "openbao-agent has exited 7"}},
		"beside an initd":       {replacing, []edit{done, crashed, istio(injected)}, []string{harm}},
		"which the pod lets fail it": {
			replacing, []edit{done, crashed, istio(injected), annotated(names.RestartSidecars, "no")}, []string{"call"},
		},
		"and so has the work":      {replacing, []edit{failed, crashed, istio()}, []string{"signal"}},
		"a native sidecar's proxy": {replacing, []edit{done, native, istio()}, []string{harm, "native sidecar uploader"}},
		"a helper beside one":      {replacing, []edit{done, native, agent()}, []string{"rehearse"}},

		"a person":                   {byHand, []edit{done, agent(command("/odd"))}, []string{cannot}},
		"who forces it":              {forced, []edit{done, agent(command("/odd"))}, []string{"signal", "the pod would fail"}},
		"where nothing can rehearse": {forced, []edit{done, oneKey}, []string{"replace vault-agent", "no rehearsal"}},
		"where nothing needs force":  {forced, []edit{done, agent()}, []string{"rehearse"}},
		"past a crashed sidecar":     {forced, []edit{done, crashed, istio(injected)}, []string{"call istio-proxy", "has exited 7"}},
	} {
		t.Run(name, func(t *testing.T) { newWorld(tc.planner, tc.edits...).expect(t, tc.want...) })
	}
}

func TestAnInitdThatMayBeThereHasTimeToAnswer(t *testing.T) {
	for _, tc := range []struct {
		sidecar  edit
		patience time.Duration
		then     string
	}{
		{istio(), SignalPatience, "signal"},
		{istio(command("/initd", "--", "pilot-agent")), InitdPatience, "signal"},
		{agent(), InitdPatience, "rehearse"},
	} {
		w := newWorld(replacing, done, tc.sidecar)
		name := w.pod.Spec.Containers[1].Name
		for want, answer := range map[string]Answer{
			"wait": {Silence: tc.patience - 1}, tc.then: {Silence: tc.patience}, "call": {HasInitd: true},
		} {
			w.Answers[name] = answer
			w.expect(t, want)
		}
	}
}

func TestNothingIsStoppedUntilEveryRehearsalHasPassed(t *testing.T) {
	w := newWorld(replacing, done, agent(), proxy)
	w.expect(t, "rehearse vault-agent, rehearse istio-proxy")
	w.take(stalls("CreateContainerConfigError", "secret \"db\"\x1b\nnot found"))
	added := w.pod.Status.EphemeralContainerStatuses
	added[0].State = exited(0).State
	w.later(time.Hour)
	w.expect(t, "CannotReplace", "in istio-proxy", `secret "db" not found`)

	t.Log("once that is mended, the first rehearsal is too old")
	added[1].State.Waiting, added[1].State.Terminated = nil, &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(w.now)}
	w.expect(t, "rehearse vault-agent")
	w.take(corev1.ContainerState{})
	w.expect(t, "wait")
	w.pod.Status.EphemeralContainerStatuses[2].State = added[1].State
	w.expect(t, "replace vault-agent")
	w.take(passes)

	t.Log("the sidecar's own exit code shows for a moment, and is not the end of it")
	w.status("vault-agent").State = exited(143).State
	w.expect(t, "wait")
	w.status("vault-agent").State, w.status("vault-agent").ContainerID = passes, "runtime://exit"
	w.expect(t, "replace istio-proxy")
}

func TestAFailedRehearsalIsRepeatedEverMoreSlowly(t *testing.T) {
	w := newWorld(replacing, done, agent())
	for range 24 * 60 {
		if w.take(exited(128).State); w.plan().Cause.Reason != reason.CannotReplace {
			t.Fatalf("after a failure: %s", w.outline())
		}
		w.later(time.Minute)
	}
	if added := len(w.pod.Spec.EphemeralContainers); added != maxAttempts {
		t.Errorf("%d containers in a day", added)
	}

	t.Log("a person may try once more")
	w.Planner, w.ContainersBeforeRescue = byHand, maxAttempts
	w.expect(t, "rehearse")
	w.take(exited(128).State)
	w.later(time.Hour)
	w.expect(t, "CannotReplace", "has exited 128")
	w.Planner = forced
	w.expect(t, "signal")
}

func TestAContainerThatFailedToStartIsNotWaitedFor(t *testing.T) {
	for want, sidecar := range map[string]edit{"rehearse": agent(), "signal": istio()} {
		w := newWorld(replacing, done, sidecar, onFailure)
		w.take(stalls("RunContainerError", ""))
		w.pod.Status.EphemeralContainerStatuses[0].LastTerminationState = exited(128).State
		w.later(firstPause)
		w.expect(t, want)
	}
}

func TestRehearsalsThatAreNeverRecentAreBounded(t *testing.T) {
	w := newWorld(replacing, done, agent())
	for range 2 * maxAttempts {
		w.take(passes)
		w.later(time.Minute)
	}
	w.expect(t, "CannotReplace", "8 rehearsals")
}

func TestARehearsalOfAnotherImageProvesNothing(t *testing.T) {
	for _, state := range []corev1.ContainerState{passes, stalls("ErrImagePull", "")} {
		w := newWorld(replacing, done, agent())
		w.take(state)
		w.ExitImage = "mirror/lastcall:test-exit"
		w.expect(t, "rehearse")
	}
}

func TestEachRunOfASidecarGetsOneSignal(t *testing.T) {
	for _, code := range []int32{0, 137} {
		w := newWorld(byDefault, done, istio())
		w.take(exited(code).State)
		w.expect(t, "wait")
		w.later(time.Minute)
		w.expect(t, "wait", "still runs after its grace")
		w.later(drainTime)
		w.Image = "lastcall:newer"
		w.expect(t, "NoInitd", "still runs after its grace")
		w.ReplacesAny = true
		w.expect(t, "rehearse")
		w.status("istio-proxy").ContainerID = "runtime://the-second-run"
		w.expect(t, "signal")
	}
}

func TestAProgramThatWeDoNotKnowHasOnlyItsGraceToAnswer(t *testing.T) {
	w := newWorld(byHand, failed, agent())
	w.take(passes)
	w.expect(t, "wait")
	w.later(time.Minute)
	w.expect(t, "rehearse")
}

func TestASignalThatFails(t *testing.T) {
	for want, state := range map[string]corev1.ContainerState{
		"NoInitd": exited(1).State, "signal": exited(128).State, "NoInitd: no initd": stalls("ImagePullBackOff", ""),
	} {
		w := newWorld(byDefault, done, istio())
		w.take(state)
		w.expect(t, "NoInitd", "lastcall-signal-1-1")
		w.later(time.Minute)
		w.expect(t, want)
	}
	w := newWorld(replacing, done, istio())
	w.Refusal = "no debugging here"
	w.expect(t, "CannotReplace", "refuses our ephemeral container: no debugging here")
}

func onExit(action batchv1.PodFailurePolicyAction, container string, codes ...int32) []batchv1.PodFailurePolicyRule {
	matches := &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: codes}
	if container != "" {
		matches.ContainerName = &container
	}
	return []batchv1.PodFailurePolicyRule{{Action: action, OnExitCodes: matches}}
}

func TestFailedWork(t *testing.T) {
	for name, tc := range map[string]struct {
		owner edit
		job   *Job
		age   time.Duration
		want  string
	}{
		"a Job that we have not read":  {inJob, nil, 0, "wait"},
		"a retry that is due":          {inJob, &Job{BackoffLimit: 1}, time.Minute, "signal"},
		"a policy for any container":   {inJob, &Job{FailureRules: onExit("Ignore", "", 143)}, 0, "NoInitd"},
		"a policy for the work":        {inJob, &Job{FailureRules: onExit("Ignore", "main", 143)}, 0, "signal"},
		"last week's":                  {inJob, &Job{BackoffLimit: 1}, 168 * time.Hour, "LeftRunning"},
		"with no retry left":           {inJob, &Job{BackoffLimit: 1, Failed: 1}, 168 * time.Hour, "signal"},
		"that a policy does not count": {inJob, &Job{FailureRules: onExit("Ignore", "main", 1)}, 168 * time.Hour, "LeftRunning"},
		"that a policy gives up": {
			inJob, &Job{BackoffLimit: 6, FailureRules: onExit("FailJob", "main", 1)}, 168 * time.Hour, "signal",
		},
		"whose Job is gone":          {inJob, &Job{Gone: true}, 168 * time.Hour, "signal"},
		"with no owner":              {labelled(nil), nil, 168 * time.Hour, "signal"},
		"with another kind of owner": {ownedBy("argoproj.io/v1alpha1", "Workflow"), nil, 168 * time.Hour, "LeftRunning"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(byDefault, failed, agent(), tc.owner)
			w.Job = tc.job
			w.later(tc.age)
			if w.expect(t, tc.want); tc.want == "LeftRunning" {
				w.Planner = byHand
				w.expect(t, "signal", "may run it again")
			}
		})
	}
}

func TestAReplacementCostsItsJobNoRetry(t *testing.T) {
	other := func(name string, main *corev1.ContainerStatus, edits ...edit) *Pod {
		pod := newPod(append([]edit{onFailure, inJob, agent(), container("main", main)}, edits...)...)
		pod.Name = name
		for _, e := range edits {
			e(pod)
		}
		pod.UID = types.UID(name)
		return Summarize(pod, profiles)
	}
	restarted := func(pod *corev1.Pod) { pod.Status.ContainerStatuses[0].RestartCount = 2 }
	noRoom := func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse}}
	}
	begun := annotated(names.Replaced, `{"uid": "z", "sidecars": {"vault-agent": {}}}`)
	for name, tc := range map[string]struct {
		job   Job
		other *Pod
		want  []string
	}{
		"no Job any more":          {Job{Gone: true}, nil, []string{"rehearse"}},
		"no retries":               {Job{}, nil, []string{"CannotReplace", "raise that to 2"}},
		"one restart is the limit": {Job{BackoffLimit: 1}, nil, []string{"CannotReplace", "raise that to 2"}},
		"room for one":             {Job{BackoffLimit: 2}, nil, []string{"rehearse"}},
		"another pod has used it": {
			Job{BackoffLimit: 3}, other("z", exited(0), restarted), []string{"CannotReplace", "raise that to 4"},
		},
		"another pod is at work":        {Job{BackoffLimit: 99}, other("z", running), []string{"CannotReplace", "at work"}},
		"or between retries":            {Job{BackoffLimit: 99}, other("z", exited(1)), []string{"CannotReplace", "at work"}},
		"or about to start":             {Job{BackoffLimit: 99}, other("z", nil), []string{"CannotReplace", "at work"}},
		"or has no room until we go":    {Job{BackoffLimit: 2}, other("a", nil, noRoom), []string{"rehearse"}},
		"or is yet to be made":          {Job{BackoffLimit: 99, Active: 2}, nil, []string{"wait", "about to start another"}},
		"another goes first":            {Job{BackoffLimit: 99}, other("a", exited(0)), []string{"wait", "a is first"}},
		"this one goes first":           {Job{BackoffLimit: 2}, other("z", exited(0)), []string{"rehearse"}},
		"another has the image already": {Job{BackoffLimit: 2}, other("z", exited(0), begun, restarted), []string{"wait", "z is first"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(replacing, onFailure, inJob, done, agent(), func(pod *corev1.Pod) { pod.Name = "m" })
			tc.job.Pods = slices.DeleteFunc([]*Pod{Summarize(w.pod, profiles), tc.other}, func(p *Pod) bool { return p == nil })
			w.Job = &tc.job
			w.expect(t, tc.want...)
		})
	}

	w := newWorld(byDefault, onFailure, inJob, done, istio())
	if w.expect(t, "signal"); w.plan().NeedsJob {
		t.Error("a signal costs no restart, so the Job has no say")
	}
}

func TestTheSignalsContainer(t *testing.T) {
	user := func(id *int64, nonRoot bool) func(*corev1.Container) {
		return func(c *corev1.Container) {
			c.SecurityContext = &corev1.SecurityContext{RunAsUser: id, RunAsNonRoot: &nonRoot}
		}
	}
	hostNetwork := func(pod *corev1.Pod) { pod.Spec.HostNetwork = true }
	const quit = " --quit-url=http://localhost:15020/quitquitquit"
	for want, edits := range map[string][]edit{
		"1337 []" + quit:  {istio(user(new(int64(1337)), true))},
		"0 [KILL]" + quit: {istio()},
		"-1 []" + quit:    {istio(user(nil, true))},
		"0 [KILL]":        {istio(), hostNetwork},
	} {
		w := newWorld(byDefault, append(edits, done)...)
		w.take(passes)
		added := w.pod.Spec.EphemeralContainers[0]
		id := added.SecurityContext.RunAsUser
		if id == nil {
			id = new(int64(-1))
		}
		got := strings.TrimSpace(fmt.Sprint(*id, " ", added.SecurityContext.Capabilities.Add, " ", strings.Join(added.Command[3:], " ")))
		if got != want || added.TargetContainerName != "istio-proxy" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAReplacedContainerIsStillTheSameSidecar(t *testing.T) {
	w := newWorld(replacing, done, container("mesh", running, func(c *corev1.Container) { c.Image = "aws-appmesh-envoy" }))
	w.pod.UID = "original"
	w.take(passes)
	w.take(passes)
	summary := Summarize(w.pod, profiles)
	mesh := summary.Containers[1]
	if mesh.Sidecar == nil || !mesh.Sidecar.Profile.CarriesTraffic || mesh.Replacement != ReplacePending {
		t.Fatalf("got %+v", mesh)
	}
	if verdict := Decide(summary, now); verdict.Reason != reason.WorkloadEnded || len(verdict.ToEnd()) > 0 {
		t.Errorf("%s, with %v to end", verdict, verdict.ToEnd())
	}
	w.pod.UID = "a copy"
	if Summarize(w.pod, profiles).IsBeingReplaced() {
		t.Error("a copy passes for replaced")
	}
}

func TestHowAReplacementWent(t *testing.T) {
	for name, tc := range map[string]struct {
		newRun        bool
		state         corev1.ContainerState
		phase, reason string
		want          Replacement
	}{
		"it is stopping":            {state: exited(143).State, want: ReplacePending},
		"a new run":                 {newRun: true, state: exited(0).State, want: ExitImageRan},
		"that could not start":      {newRun: true, state: exited(128).State, want: ExitImageFailed},
		"its own image was missing": {state: stalls("ErrImagePull", "istio/proxyv2"), want: ReplacePending},
		"ours is":                   {state: stalls("ErrImagePull", replacing.ExitImage), want: ExitImageFailed},
		"its own code stands":       {state: exited(143).State, phase: "Failed", want: ExitImageFailed},
		"an eviction":               {state: exited(143).State, phase: "Failed", reason: "Evicted", want: ReplacePending},
	} {
		w := newWorld(replacing, done, proxy)
		w.take(passes)
		w.take(passes)
		w.pod.Status.Phase, w.pod.Status.Reason, w.status("istio-proxy").State = corev1.PodPhase(tc.phase), tc.reason, tc.state
		if tc.newRun {
			w.status("istio-proxy").ContainerID = "runtime://new"
		}
		if got := Summarize(w.pod, profiles).Containers[1].Replacement; got != tc.want {
			t.Errorf("%s: got %d, want %d", name, got, tc.want)
		}
	}
}

func TestASwappedProxyIsNotStoppedAheadOfANativeSidecar(t *testing.T) {
	native := func(name string) edit {
		return func(pod *corev1.Pod) {
			pod.Spec.InitContainers = []corev1.Container{{Name: name, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
		}
	}
	for want, edits := range map[string][]edit{
		"LeftRunning":      {native("uploader")},
		"call istio-proxy": {native("uploader"), annotated(names.Method, "initd")},
		"call":             {native("linkerd-proxy")},
	} {
		w := newWorld(byDefault, append(edits, done, istio())...)
		w.Answers["istio-proxy"] = Answer{HasInitd: true}
		w.expect(t, want)
	}
}
