package policy

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

var (
	profiles = profile.Builtin()
	now      = time.Unix(1_800_000_000, 0)

	running    = &corev1.ContainerStatus{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
	creating   = &corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}}
	backingOff = &corev1.ContainerStatus{State: creating.State, LastTerminationState: exited(1).State}
	proxy      = container("istio-proxy", running)
	done       = container("main", exited(0))
)

// The reason string is wrong on purpose: nothing may rely on it.
func exited(code int32) *corev1.ContainerStatus {
	return &corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: "Completed", FinishedAt: metav1.NewTime(now.Add(-10 * time.Second)),
	}}}
}

type edit = func(*corev1.Pod)

func container(name string, status *corev1.ContainerStatus, edits ...func(*corev1.Container)) edit {
	return func(pod *corev1.Pod) {
		spec := corev1.Container{Name: name}
		for _, e := range edits {
			e(&spec)
		}
		pod.Spec.Containers = append(pod.Spec.Containers, spec)
		if status != nil {
			named := *status
			named.Name = name
			// The kubelet sorts statuses by name, so their order says nothing.
			pod.Status.ContainerStatuses = slices.Insert(pod.Status.ContainerStatuses, 0, named)
		}
	}
}

func own(policy corev1.ContainerRestartPolicy) func(*corev1.Container) {
	return func(c *corev1.Container) { c.RestartPolicy = &policy }
}

func rule(action, operator string, codes ...int32) func(*corev1.Container) {
	return func(c *corev1.Container) {
		c.RestartPolicyRules = append(c.RestartPolicyRules, corev1.ContainerRestartRule{
			Action: corev1.ContainerRestartRuleAction(action),
			ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{
				Operator: corev1.ContainerRestartRuleOnExitCodesOperator(operator), Values: codes,
			},
		})
	}
}

func annotated(key, value string) edit {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

func onFailure(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }

func tektons(pod *corev1.Pod) { pod.Labels = map[string]string{"tekton.dev/taskRun": "build"} }

func newPod(edits ...edit) *corev1.Pod {
	pod := &corev1.Pod{
		Spec:   corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"},
	}
	for _, e := range edits {
		e(pod)
	}
	return pod
}

func TestDecide(t *testing.T) {
	for name, tc := range map[string]struct {
		pod    *corev1.Pod
		reason reason.Reason
		about  string
	}{
		"succeeded":            {newPod(done, proxy), reason.WorkloadEnded, "istio-proxy"},
		"failed for good":      {newPod(container("main", exited(137)), proxy), reason.WorkloadEnded, "istio-proxy"},
		"running":              {newPod(container("main", running), proxy), reason.WorkloadRunning, "main"},
		"not yet started":      {newPod(container("main", creating), proxy), reason.WorkloadRunning, "main"},
		"no status":            {newPod(container("main", nil), proxy), reason.WorkloadRunning, "main"},
		"Argo's wait":          {newPod(done, container("wait", running), proxy), reason.WorkloadRunning, "wait"},
		"between retries":      {newPod(onFailure, container("main", exited(1)), proxy), reason.WorkloadRetrying, "main"},
		"backing off":          {newPod(onFailure, container("main", backingOff), proxy), reason.WorkloadRetrying, "main"},
		"succeeded on a retry": {newPod(onFailure, done, proxy), reason.WorkloadEnded, "istio-proxy"},
		"own OnFailure":        {newPod(container("main", exited(1), own("OnFailure")), proxy), reason.WorkloadRetrying, "main"},
		"own Never":            {newPod(onFailure, container("main", exited(1), own("Never")), proxy), reason.WorkloadEnded, "istio-proxy"},
		"own Always":           {newPod(container("main", exited(0), own("Always")), proxy), reason.WorkloadRetrying, "main"},
		"own unknown policy":   {newPod(container("main", exited(0), own("Sometimes")), proxy), reason.WorkloadRetrying, "main"},
		"rule In matches": {
			newPod(container("main", exited(42), own("Never"), rule("Restart", "In", 42)), proxy), reason.WorkloadRetrying, "main",
		},
		"rule In misses": {
			newPod(container("main", exited(1), own("Never"), rule("Restart", "In", 42)), proxy), reason.WorkloadEnded, "istio-proxy",
		},
		"rule NotIn matches": {
			newPod(container("main", exited(0), own("Never"), rule("Restart", "NotIn", 1)), proxy), reason.WorkloadRetrying, "main",
		},
		"rule misses, own retry": {
			newPod(container("main", exited(1), own("OnFailure"), rule("Restart", "In", 42)), proxy), reason.WorkloadRetrying, "main",
		},
		"rule of a new kind": {
			newPod(container("main", exited(0), own("Never"), rule("Restart", "Between", 5)), proxy), reason.WorkloadRetrying, "main",
		},
		"a sidecar restarts all": {
			newPod(done, proxy, container("daprd", exited(9), own("Never"), rule("RestartAllContainers", "In", 9))),
			reason.WorkloadRetrying, "main",
		},
		"all are restarting": {newPod(done, proxy, func(pod *corev1.Pod) {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.AllContainersRestarting, Status: corev1.ConditionTrue}}
		}), reason.WorkloadRetrying, "main"},

		"proxy last": {
			newPod(done, proxy, container("vault-agent", running), container("daprd", running)), reason.WorkloadEnded, "vault-agent daprd",
		},
		"then the proxy": {newPod(done, proxy, container("vault-agent", exited(0))), reason.WorkloadEnded, "istio-proxy"},
		"an agent will be back": {
			newPod(onFailure, done, proxy, container("vault-agent", exited(1))), reason.SidecarNotRunning, "vault-agent",
		},
		"proxy not started":     {newPod(done, container("istio-proxy", creating)), reason.SidecarNotRunning, "istio-proxy"},
		"proxy gone":            {newPod(done, container("istio-proxy", exited(0))), reason.SidecarsEnded, ""},
		"proxy always restarts": {newPod(done, container("istio-proxy", running, own("Always"))), reason.SidecarRestarts, "istio-proxy"},
		"known by its image": {
			newPod(done, container("db", running, func(c *corev1.Container) {
				c.Image = "r.example/cloud-sql-connectors/cloud-sql-proxy:2"
			})), reason.WorkloadEnded, "db",
		},
		"named by annotation": {
			newPod(done, container("logs", running), annotated(names.Sidecars, " logs ,")), reason.WorkloadEnded, "logs",
		},
		"misspelt in annotation": {
			newPod(done, proxy, container("logs", running), annotated(names.Sidecars, "Logs")), reason.WorkloadRunning, "logs",
		},
		"wrapped workload": {newPod(proxy, container("main", running, func(c *corev1.Container) {
			c.Command = []string{InjectedPath, "await", "--", "job"}
		})), reason.WorkloadRunning, "main"},

		"only sidecars": {newPod(done, proxy, annotated(names.Sidecars, "main")), reason.NoWorkload, ""},
		"native sidecar": {newPod(done, func(pod *corev1.Pod) {
			pod.Spec.InitContainers = []corev1.Container{{Name: "istio-proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
		}), reason.NoSidecar, ""},
		"ephemeral container": {newPod(done, proxy, func(pod *corev1.Pod) {
			pod.Status.EphemeralContainerStatuses = []corev1.ContainerStatus{*running}
		}), reason.WorkloadEnded, "istio-proxy"},
		"long-running": {
			newPod(done, proxy, func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyAlways }), reason.LongRunning, "",
		},
		"being deleted": {newPod(done, proxy, func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{} }), reason.Deleting, ""},
		"final":         {newPod(done, proxy, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }), reason.Finished, ""},
		"no IP":         {newPod(done, proxy, func(pod *corev1.Pod) { pod.Status.PodIP = "" }), reason.NoPodIP, ""},
		"opted out":     {newPod(done, proxy, annotated(names.Enabled, "False")), reason.OptedOut, ""},
		"Tekton's":      {newPod(done, proxy, tektons), reason.ManagedElsewhere, ""},
		"Tekton's, injected earlier": {newPod(done, tektons, container("istio-proxy", running, func(c *corev1.Container) {
			c.Command = []string{InjectedPath, "--", "proxy"}
		})), reason.WorkloadEnded, "istio-proxy"},
		"unclear opt-out": {newPod(done, proxy, annotated(names.Enabled, "flase")), reason.OptedOut, ""},
		"kept": {
			newPod(container("main", exited(3)), proxy, annotated(names.KeepOnFailure, "true")), reason.KeptOnFailure, "main",
		},
		"not kept":  {newPod(done, proxy, annotated(names.KeepOnFailure, "true")), reason.WorkloadEnded, "istio-proxy"},
		"lingering": {newPod(done, proxy, annotated(names.Linger, "10")), reason.Lingering, ""},
		"lingered":  {newPod(done, proxy, annotated(names.Linger, "9s")), reason.WorkloadEnded, "istio-proxy"},
	} {
		got := Decide(Summarize(tc.pod, profiles), now)
		if about := strings.Join(Names(got.Containers), " "); got.Reason != tc.reason || about != tc.about {
			t.Errorf("%s: got %s about %q, want %s about %q", name, got.Reason, about, tc.reason, tc.about)
		}
		if (len(got.Stop()) > 0) != (tc.reason == reason.WorkloadEnded) || got.String() == string(got.Reason) {
			t.Errorf("%s: stops %q, and reads %q", name, Names(got.Stop()), got)
		}
	}
}

func TestANodeWhoseClockIsAheadDelaysNothing(t *testing.T) {
	if got := Decide(Summarize(newPod(done, proxy), profiles), now.Add(-time.Hour)); got.Reason != reason.WorkloadEnded {
		t.Errorf("got %s", got.Reason)
	}
}
