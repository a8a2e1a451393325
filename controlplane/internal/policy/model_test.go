package policy

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/lastcall/lastcall/hack/property"
)

// kubelet is a model that shares no code with the verdict. It plays a pod forward, and the test
// watches what becomes of the workload after a stop.
type kubelet struct {
	pod   *corev1.Pod
	state map[string]*corev1.ContainerStatus
}

// reaction is what the kubelet does about an exit: "", "Restart" or "RestartAllContainers".
func (k *kubelet) reaction(c corev1.Container, code int32) string {
	for _, r := range c.RestartPolicyRules {
		if slices.Contains(r.ExitCodes.Values, code) == (r.ExitCodes.Operator == "In") {
			return string(r.Action)
		}
	}
	policy := string(k.pod.Spec.RestartPolicy)
	if c.RestartPolicy != nil {
		policy = string(*c.RestartPolicy)
	}
	if policy == "Always" || policy == "OnFailure" && code != 0 {
		return "Restart"
	}
	return ""
}

// sync starts whatever is due to start.
func (k *kubelet) sync() {
	restartAll := slices.ContainsFunc(k.pod.Spec.Containers, func(c corev1.Container) bool {
		ended := k.state[c.Name].State.Terminated
		return ended != nil && k.reaction(c, ended.ExitCode) == "RestartAllContainers"
	})
	for _, c := range k.pod.Spec.Containers {
		state := k.state[c.Name].State
		if restartAll || state.Running == nil && (state.Terminated == nil || k.reaction(c, state.Terminated.ExitCode) != "") {
			k.state[c.Name] = running
		}
	}
}

func (k *kubelet) verdict() Verdict {
	k.pod.Status.ContainerStatuses = nil
	for name, status := range k.state {
		k.pod.Status.ContainerStatuses = append(k.pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: name, State: status.State})
	}
	return Decide(Summarize(k.pod, profiles), now)
}

func (k *kubelet) runs(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return k.state[name] == running })
}

var (
	workloadNames = []string{"main", "wait"}
	sidecarNames  = []string{"istio-proxy", "daprd", "vault-agent"}
)

func drawKubelet(t *rapid.T) *kubelet {
	code := rapid.SampledFrom([]int32{0, 0, 0, 1, 42})
	k := &kubelet{pod: newPod(), state: map[string]*corev1.ContainerStatus{}}
	k.pod.Spec.RestartPolicy = rapid.SampledFrom([]corev1.RestartPolicy{"Never", "OnFailure"}).Draw(t, "policy")
	for _, name := range slices.Concat(workloadNames[:rapid.IntRange(1, 2).Draw(t, "workloads")],
		sidecarNames[:rapid.IntRange(1, 3).Draw(t, "sidecars")]) {
		var edits []func(*corev1.Container)
		if rapid.IntRange(0, 2).Draw(t, "has its own policy") == 2 {
			edits = append(edits, own(rapid.SampledFrom([]corev1.ContainerRestartPolicy{"Never", "OnFailure", "Always"}).Draw(t, "own")))
			for range rapid.IntRange(0, 2).Draw(t, "rules") {
				edits = append(edits, rule(rapid.SampledFrom([]string{"Restart", "RestartAllContainers"}).Draw(t, "action"),
					rapid.SampledFrom([]string{"In", "NotIn"}).Draw(t, "operator"), code.Draw(t, "code")))
			}
		}
		container(name, nil, edits...)(k.pod)
		ended := exited(code.Draw(t, "exit"))
		likely := running // so that many pods are close to a stop
		if slices.Contains(workloadNames, name) {
			likely = ended
		}
		k.state[name] = rapid.SampledFrom([]*corev1.ContainerStatus{likely, likely, ended, running, creating}).Draw(t, "state")
	}
	return k
}

func TestSafetyAgainstAModel(t *testing.T) {
	stops := 0
	property.Check(t, 2000, func(t *rapid.T) {
		k := drawKubelet(t)
		stopped := k.verdict().Stop()
		for _, sidecar := range stopped {
			if slices.Contains(workloadNames, sidecar.Name) {
				t.Fatalf("stopped the workload %s", sidecar.Name)
			}
			k.state[sidecar.Name] = exited(0)
		}
		k.sync()
		if len(stopped) > 0 && k.runs(workloadNames...) {
			t.Fatalf("the workload runs after %q stopped", Names(stopped))
		}
		if slices.Contains(Names(stopped), "istio-proxy") && k.runs(sidecarNames...) {
			t.Fatal("a sidecar runs after the proxy stopped")
		}
		stops += len(stopped)
	})
	if stops < 100 {
		t.Errorf("only %d stops were drawn, which shows little", stops)
	}
}

func TestLivenessAgainstAModel(t *testing.T) {
	property.Check(t, 2000, func(t *rapid.T) {
		k := drawKubelet(t)
		k.sync()
		cannotEnd := slices.ContainsFunc(k.pod.Spec.Containers, func(c corev1.Container) bool {
			return slices.Contains(sidecarNames, c.Name) && k.reaction(c, 0) != ""
		})
		if k.runs(workloadNames...) || cannotEnd {
			return
		}
		for range 2 { // the others, then the proxy
			for _, sidecar := range k.verdict().Stop() {
				k.state[sidecar.Name] = exited(0)
			}
			k.sync()
		}
		if k.runs(sidecarNames...) {
			t.Fatalf("stuck with %s", k.verdict())
		}
	})
}
