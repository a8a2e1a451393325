//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// readyOnRelease keeps Istio's proxy from becoming ready until the scenario releases the pod.
var readyOnRelease = pods.Proxy("-until-released=/etc/istio/pod/annotations")

// noCommand leaves the first container's program to its args, so that only the hook can hold it.
func noCommand(pod *corev1.Pod) {
	c := &pod.Spec.Containers[0]
	c.Command, c.Args = nil, c.Command
}

// helper adds a stand-in agent, and names it as a sidecar.
func helper(flags string, edits ...func(*corev1.Container)) pods.Option {
	return func(pod *corev1.Pod) {
		c := pods.Standin("helper", "agent "+flags)
		for _, edit := range edits {
			edit(&c)
		}
		pod.Spec.Containers = append(pod.Spec.Containers, c)
		pod.Annotations[names.Sidecars] = c.Name
	}
}

// keepAfterDeletion lets a scenario see how a deleted pod's containers ended.
func (s *scenario) keepAfterDeletion(pod *corev1.Pod) {
	pod.Finalizers = []string{"e2e.test/keep"}
	s.Cleanup(func() {
		_, _ = cluster.Run(nil, "kubectl", "-n", s.namespace, "patch", "pod", pod.Name, "--type=merge", "-p",
			`{"metadata": {"finalizers": null}}`)
	})
}

func hold(t *testing.T) {
	r := injectedIstio

	for how, cancel := range map[string][]string{
		"deleted":           {"delete", "pods", "--all", "--wait=false"},
		"past its deadline": {"patch", "pod", "pod", twinOf("pod"), "-p", `{"spec": {"activeDeadlineSeconds": 1}}`},
	} {
		r.scenario(t, "a pod that is "+how+" during the hold never runs its workload", func(s *scenario) {
			// The grace is longer than any wait of ours, so only the signal can end the hold.
			s.podAndTwin("pod", pods.Work("main", "-for=1h"), readyOnRelease, s.keepAfterDeletion, func(pod *corev1.Pod) {
				pod.Spec.TerminationGracePeriodSeconds = new(int64(3600))
				pod.Spec.Containers[0].Command = []string{
					"sh", "-c", "trap 'exit 143' TERM; echo ran >/dev/termination-log; sleep 3600 & wait",
				}
			})
			s.running(twinOf("pod"))
			held := s.running("pod")
			eventually(s.T, func() error { return has(s.log(held, "istio-proxy"), "waiting to be released") })
			s.kubectl(cancel...)
			s.exited(twinOf("pod"), "istio-proxy")
			s.exited("pod", "istio-proxy")
			if main := pods.Status(s.exited("pod", "main"), "main").State.Terminated; main.ExitCode != 143 || main.Message != "" {
				s.Errorf("the workload ended as %v", main)
			}
		})
	}

	r.natively(t, "a pod that is deleted while a native sidecar holds it never runs its workload", func(s *scenario) {
		s.pod("pod", pods.Work("main", ""), readyOnRelease, s.keepAfterDeletion, terminationGrace(3600))
		held := s.await("pod", "to start its proxy", func(pod *corev1.Pod) bool {
			return pods.Status(pod, "istio-proxy").State.Running != nil
		})
		eventually(s.T, func() error { return has(s.log(held, "istio-proxy"), "waiting to be released") })
		deletion(s, held)
		if main := pods.Status(s.await("pod", "to end", pods.Final), "main"); main.ContainerID != "" {
			s.Errorf("the workload ran: %v", main)
		}
	})

	r.eachMethod(t, "a held workload is PID 1, with its own environment, signals and open files", func(s *scenario) {
		const describe = `echo "PID $$"; export -p; echo /proc/$$/fd/*; ulimit -a; umask; pwd
			while read -r name value; do case $name in Sig[PBIC]*|Cap*|[UG]id:) echo "$name $value"; esac; done </proc/$$/status`
		pod := s.unharmed("pod", pods.Work("main", ""), pods.Proxy("-ready-after=2s"), func(pod *corev1.Pod) {
			pod.Spec.Hostname = "same"
			main := &pod.Spec.Containers[0]
			main.Command, main.Env = []string{
				"sh", "-c", strings.ReplaceAll(describe, "$", "$$"),
			}, []corev1.EnvVar{{Name: "GOMAXPROCS", Value: "7"}}
		})
		contains(s.T, s.log(pod, "main"), "PID 1\n", "GOMAXPROCS='7'", "SigIgn:", "/proc/1/fd/2")
		first := pod.Spec.Containers[0]
		if first.Name != "main" || strings.Contains(strings.Join(first.Command, " "), "--hold-for") == s.native {
			s.Errorf("the workload is not first, or was not held: %v", first)
		}
	})

	r.eachMethod(t, "the hook holds a workload that has no command", func(s *scenario) {
		s.unharmed("pod", s.work("main", "-print=hello"), noCommand, pods.Proxy("-ready-after=2s"))
		if log := s.kubectl("logs", s.succeeds("pod").Name); log != "hello" {
			s.Errorf("kubectl logs shows %q, not the workload's log", log)
		}
	})

	r.eachMethod(t, "a sidecar that needs the network starts after the proxy", func(s *scenario) {
		needsProxy := "-listen=:8201 -needs=" + r.mesh.Admin()
		probed := func(c *corev1.Container) { c.LivenessProbe = tcpProbe(8201) }
		s.unharmed("waits", s.work("main", "-for=1s"), helper(needsProxy), pods.Proxy("-ready-after=2s"))
		s.unharmed("hooked", s.work("main", "-for=1s"), helper(needsProxy, probed), pods.Proxy("-ready-after=2s"))
		contains(s.T, s.log(s.succeeds("waits"), "helper"), "stopped cleanly")
		contains(s.T, s.log(s.succeeds("hooked"), "helper"), "stopped cleanly")
	})

	for mesh, annotation := range map[pods.Mesh][2]string{
		pods.Linkerd: {pods.LinkerdAwaitAnnotation, "disabled"},
		pods.Istio:   {"proxy.istio.io/config", "holdApplicationUntilProxyStarts: false"},
	} {
		route{mesh: mesh, order: cluster.MeshFirst}.eachMethod(t,
			"a pod that told "+string(mesh)+" not to hold is not held", func(s *scenario) {
				pod := s.unharmed("pod", pods.Work("main", ""), noCommand, pods.Proxy("-ready-after=1h"),
					pods.Annotate(annotation[0], annotation[1]))
				if !s.native && (pod.Spec.Containers[0].Name != "main" || pod.Spec.Containers[1].Lifecycle != nil) {
					s.Errorf("the containers are %v", pod.Spec.Containers)
				}
			})
	}

	reordering := route{mesh: pods.Istio, order: cluster.MeshLastTwice}
	reordering.scenario(t, "the hold survives a webhook that moves the proxy back", func(s *scenario) {
		s.unharmed("pod", s.work("main", ""), pods.Proxy("-ready-after=2s"))
		s.succeeds("pod")
	})
	reordering.scenario(t, "a hook that such a webhook defeats is reported", func(s *scenario) {
		pod := s.unharmed("pod", s.work("main", "-await-proxy"), noCommand)
		contains(s.T, s.event(pod, "NotWrapped").Message, "another webhook reordered the containers")
	})

	probes(t)
}

// probes has a sidecar that takes two seconds to listen, and a workload that calls it at once.
func probes(t *testing.T) {
	get := func(path string) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(8201)}}}
	}
	for name, edit := range map[string]func(*corev1.Container){
		"answers 302":        func(c *corev1.Container) { c.ReadinessProbe = get("/redirect") },
		"is a startup probe": func(c *corev1.Container) { c.StartupProbe = get("/") },
		"is on the pod's IP alone": func(c *corev1.Container) {
			c.Env, c.ReadinessProbe = []corev1.EnvVar{pods.FieldVariable("IP", "status.podIP")}, get("/")
			c.Command = append(c.Command, "-listen=[$(IP)]:8201,127.0.0.1:8202")
		},
		"is a command": func(c *corev1.Container) {
			c.Env = []corev1.EnvVar{{Name: "URL", Value: "http://127.0.0.1:8201"}}
			c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{
				Exec: &corev1.ExecAction{Command: []string{"/standin", "work", "-call=$(URL)"}},
			}}
		},
		"is gRPC": func(c *corev1.Container) {
			c.Command = append(c.Command, "-grpc=:8203")
			c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 8203}}}
		},
	} {
		unmeshed.eachMethod(t, "the hold ends with a probe that "+name, func(s *scenario) {
			s.unharmed("pod", pods.Work("main", "-call=http://127.0.0.1:8202"), helper("-start-after=2s -listen=:8202,:8201", edit),
				pods.Annotate(names.HoldWorkload, "true"))
			if log := s.log(s.succeeds("pod"), "helper"); strings.Contains(log, "not ready after") {
				s.Errorf("the hold timed out:\n%s", log)
			}
			// The kubelet agrees that such a sidecar is ready.
			s.await(twinOf("pod"), "to be ready", func(twin *corev1.Pod) bool { return pods.Status(twin, "helper").Ready })
		})
	}
}

// holdTimesOut needs an installation with a hold timeout of 2 s.
func (s *scenario) holdTimesOut() {
	s.Helper()
	neverReady := pods.Proxy("-ready-after=1h")
	s.podAndTwin("waits", pods.OnFailure, pods.Work("main", "-print=hello"), neverReady)
	s.podAndTwin("hooked", pods.OnFailure, pods.Work("main", "-print=hello"), noCommand, neverReady)
	for _, name := range []string{"waits", "hooked"} {
		// Only a proxy that outlived the timeout can have been asked to stop.
		contains(s.T, s.log(s.noWorseThanTwin(name), "istio-proxy"), "http://localhost:15021/healthz/ready",
			"not ready after 2s", "Kill from")
	}
}

func holdAcrossAKubeletRestart(t *testing.T) {
	needsOurNode(t)
	s := injectedIstio.newScenario(t)
	s.podAndTwin("pod", s.work("main", ""), readyOnRelease)
	s.running("pod")
	s.exited(twinOf("pod"), "main")
	run(t, os.Getenv("E2E_NODE"), "restart", "kubelet")
	// A pod that comes later shows that the new kubelet is at work.
	s.pod("later", pods.Work("main", ""), pods.Annotate(pods.Unmeshed, "true"))
	s.succeeds("later")
	must(t, kube.Scale(t.Context(), 2))
	s.release("pod")
	s.noWorseThanTwin("pod")
	s.succeeds("pod")
}
