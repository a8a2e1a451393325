//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// The mesh is strict throughout, and the workloads fail unless their proxy is ready when they start.

// threeSidecars adds an agent under a shell that passes no signal on, and a custom sidecar. Both need
// the proxy while they stop. The workload is held for them, or they could be stopped before they are up.
func (s *scenario) threeSidecars(pod *corev1.Pod) {
	agent := "agent -drain=1s -proxy=" + s.mesh.Admin()
	vault := pods.Standin("vault-agent", "")
	vault.Command, vault.Args = []string{"/bin/sh", "-ec"}, []string{"true && /standin " + agent + " -listen=:8201; true"}
	custom := pods.Standin("custom", "")
	custom.Command, custom.Args = nil, append(strings.Fields(agent), "-listen=:8202", "$(GREETING)", "$$(GREETING)")
	custom.Env = []corev1.EnvVar{{Name: "GREETING", Value: "hello"}}
	vault.ReadinessProbe, custom.ReadinessProbe = tcpProbe(8201), tcpProbe(8202)
	pod.Spec.Containers = append(pod.Spec.Containers, vault, custom)
	pod.Annotations[names.HoldWorkload] = "true"
	pod.Annotations[names.Sidecars], pod.Annotations[names.CommandPrefix+"custom"] = " custom ,", "/standin"
}

func tcpProbe(port int32) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port)}}}
}

func meshed(t *testing.T, r route) {
	r.scenario(t, "the call gets past the strict mesh", func(s *scenario) {
		s.job("job", s.work("main", "-print=hello"), pods.Proxy("-ready-after=2s"))
		pod := s.succeeds("job")
		contains(s.T, s.log(pod, r.mesh.Proxy()), "Kill from")
		// Linkerd puts its proxy first, with or without Lastcall.
		if log := s.kubectl("logs", pod.Name); log != "hello" && r.mesh != pods.Linkerd {
			s.Errorf("kubectl logs shows %q, not the workload's log", log)
		}
	})

	r.scenario(t, "the proxy stops after the other sidecars", func(s *scenario) {
		s.job("job", s.work("main", ""), s.threeSidecars)
		pod := s.succeeds("job")
		contains(s.T, s.log(pod, "vault-agent"), "stopped cleanly")
		contains(s.T, s.log(pod, "custom"), "stopped cleanly", `["hello" "$(GREETING)"]`)
	})

	r.scenario(t, "injecting twice changes nothing", func(s *scenario) {
		once, err := kube.Admit(s.Context(), s.namespace,
			s.spec("job", s.work("main", ""), s.threeSidecars, pods.Annotate(names.WrapWorkload, "true")))
		must(s.T, err)
		twice, err := kube.Admit(s.Context(), s.namespace,
			&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "job", Annotations: once.Annotations}, Spec: once.Spec})
		must(s.T, err)
		if !equality.Semantic.DeepEqual(once.Spec, twice.Spec) || !equality.Semantic.DeepEqual(once.Annotations, twice.Annotations) {
			s.Errorf("once:\n%v\ntwice:\n%v", once, twice)
		}
	})
}

func annotations(t *testing.T) {
	r := injectedIstio

	r.scenario(t, "keep-on-failure leaves the proxy up", func(s *scenario) {
		s.job("job", s.work("main", "-exit=3"), pods.Annotate(names.KeepOnFailure, "True"))
		s.stillRuns(s.exited("job", "main"), "istio-proxy")
	})

	r.scenario(t, "linger delays the stop", func(s *scenario) {
		s.job("job", s.work("main", ""), pods.Annotate(names.Linger, "4"))
		s.outlived(s.succeeds("job"), "istio-proxy", 4*time.Second)
	})

	r.scenario(t, "a namespace opts out", func(s *scenario) {
		s.job("before", s.work("main", "-until-released"))
		s.running("before")
		run(s.T, "kubectl", "label", "namespace", s.namespace, names.Enabled+"=off")
		s.release("before")
		s.stillRuns(s.exited("before", "main"), "istio-proxy")
		s.untouched(s.pod("after", pods.Work("main", "")))
		run(s.T, "kubectl", "label", "namespace", s.namespace, names.Enabled+"-")
		s.succeeds("before")
	})

	r.scenario(t, "what cannot be wrapped is admitted, with a warning and an Event", func(s *scenario) {
		pod := s.spec("pod", pods.Work("main", "-until-released"), pods.With(pods.Opaque("opaque")), pods.Annotate(pods.Unmeshed, "true"),
			pods.Annotate(names.Sidecars, "opaque"), onlyInitd, pods.Annotate(names.Prefix+"grase", "5"))
		result := kube.CoreV1().RESTClient().Post().Namespace(s.namespace).Resource("pods").Body(pod).Do(s.Context())
		must(s.T, result.Into(pod))
		contains(s.T, fmt.Sprint(result.Warnings()), "cannot wrap opaque", "lastcall.dev/command.opaque", "did you mean lastcall.dev/grace")
		contains(s.T, s.event(pod, "NotWrapped").Message, "lastcall.dev/command.opaque")
		contains(s.T, s.event(pod, "BadAnnotation").Message, "grase")
		if len(pod.Spec.InitContainers) > 0 || pod.Spec.Containers[1].Command != nil {
			s.Errorf("the pod was changed: %v", pod.Spec)
		}
	})

	r.scenario(t, "a mesh that holds the pod keeps its hook", func(s *scenario) {
		s.job("job", s.work("main", ""), pods.Annotate(pods.MeshHolds, "true"))
		if hook := s.succeeds("job").Spec.Containers[0].Lifecycle.PostStart.Exec.Command; hook[0] != "pilot-agent" {
			s.Errorf("the hook is %q", hook)
		}
	})

	r.scenario(t, "a restart rule keeps the proxy up under Never", func(s *scenario) {
		needs(s.T, 34, "restart rules")
		s.pod("job", s.work("main", "-for=1s -first-run=fail"), restartOnExit1)
		if restarts := pods.Status(s.succeeds("job"), "main").RestartCount; restarts != 1 {
			s.Errorf("the workload restarted %d times", restarts)
		}
	})

	unmeshed.scenario(t, "what is added passes restricted Pod Security and a quota", func(s *scenario) {
		run(s.T, "kubectl", "label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
		// The quota has room for the two containers and no more.
		s.kubectl("create", "quota", "tight", "--hard=requests.cpu=200m,limits.cpu=200m,requests.memory=64Mi,limits.memory=64Mi")
		s.job("job", pods.Work("main", ""), pods.With(pods.Standin("agent", "agent")),
			pods.Annotate(names.Sidecars, "agent"), pods.Annotate(names.WrapWorkload, "true"), func(pod *corev1.Pod) {
				for i := range pod.Spec.Containers {
					pod.Spec.Containers[i].Resources.Limits = corev1.ResourceList{
						"cpu": resource.MustParse("100m"), "memory": resource.MustParse("32Mi"),
					}
				}
			})
		if class := s.succeeds("job").Status.QOSClass; class != corev1.PodQOSGuaranteed {
			s.Errorf("the QoS class is %s", class)
		}
	})

	unmeshed.scenario(t, "initd is a subreaper when the pod shares its processes", func(s *scenario) {
		agent := pods.Standin("agent", "")
		agent.Command, agent.ReadinessProbe = []string{"sh", "-c", "/standin agent -drain=500ms -listen=:8201; true"}, tcpProbe(8201)
		s.job("job", pods.Work("main", ""), pods.With(agent), pods.Annotate(names.Sidecars, "agent"),
			pods.Annotate(names.HoldWorkload, "true"),
			func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) })
		contains(s.T, s.log(s.succeeds("job"), "agent"), "stopped cleanly")
	})
}

func restartOnExit1(pod *corev1.Pod) {
	pod.Spec.Containers[0].RestartPolicy = new(corev1.ContainerRestartPolicyNever)
	pod.Spec.Containers[0].RestartPolicyRules = []corev1.ContainerRestartRule{{
		Action:    corev1.ContainerRestartRuleActionRestart,
		ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: "In", Values: []int32{1}},
	}}
}
