//go:build e2e

package e2e

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// missed makes "job" as if Lastcall had been installed only after its work was done, and returns its pod.
func (s *scenario) missed(edit func(*batchv1.JobSpec), options ...pods.Option) *corev1.Pod {
	s.Helper()
	s.jobWith("job", edit, append(options, optOut)...)
	pod := s.exited("job", "main")
	s.kubectl("annotate", "pod", pod.Name, names.Enabled+"-")
	return pod
}

// markedProxy adds a proxy that is certainly Istio's, and whose probe shows at once that it has started.
func markedProxy(flags string, edits ...func(*corev1.Container)) pods.Option {
	return func(pod *corev1.Pod) {
		proxy := pods.Istio.Idle(flags)
		proxy.ReadinessProbe = tcpProbe(15021)
		proxy.ReadinessProbe.PeriodSeconds = 1
		for _, edit := range edits {
			edit(&proxy)
		}
		pods.With(proxy)(pod)
		pods.Istio.Mark(pod)
	}
}

// wasSignalled demands that a sidecar ran once, to its end, and returns its log.
func (s *scenario) wasSignalled(pod *corev1.Pod, sidecar string) string {
	s.Helper()
	contains(s.T, s.event(pod, "Signalled").Message, sidecar)
	if restarts := pods.Status(pod, sidecar).RestartCount; restarts > 0 || len(pod.Spec.EphemeralContainers) != 1 {
		s.Errorf("%s was restarted %d times, beside %d ephemeral containers", sidecar, restarts, len(pod.Spec.EphemeralContainers))
	}
	return s.log(pod, sidecar)
}

// isLeft demands an Event and a status line with that cause, and a sidecar that still runs. It returns the advice.
func (s *scenario) isLeft(job, sidecar, reason, cause string) string {
	s.Helper()
	s.hears(s.exited(job, "main"), reason, cause)
	advice := s.status(job, cause)
	contains(s.T, advice, reason, "1 stuck pod")
	s.undisturbed(job, sidecar)
	return advice
}

// byDefault are the endings of pods with no initd under the default install.
func byDefault(t *testing.T) {
	for _, r := range []route{injectedIstio, injectedLinkerd} {
		r.scenario(t, "the proxy of a Job with no retries is signalled, and keeps its log, under "+string(r.mesh), func(s *scenario) {
			s.missed(backoffLimit(0), pods.OnFailure, s.work("main", "-await-proxy -for=1s"), pods.Proxy("-no-quit"))
			pod := s.succeeds("job")
			contains(s.T, s.result("job")+s.wasSignalled(pod, s.mesh.Proxy()), "Complete with 1 pods", "got SIGTERM")
			contains(s.T, s.event(pod, "WorkloadEnded").Message, "by a signal, and exited 0")
			if ended := pod.Status.EphemeralContainerStatuses[0].State.Terminated; ended == nil || ended.ExitCode != 0 {
				s.Errorf("the signal's container looks like a failure: %v", ended)
			}
			s.counted(`lastcall_pods_ended_total{route="signal"}`)
		})
	}

	unmeshed.scenario(t, "any other sidecar keeps running until rescue has saved its log", func(s *scenario) {
		s.missed(backoffLimit(1), pods.Work("main", ""), failingShipper())
		advice := s.isLeft("job", "shipper", "NoInitd", "nobody has asked")
		s.lastcall("rescue", "--log-dir=/dev/null/logs").fails(3, "skipped 1 pod").printed("the log of shipper cannot be saved")
		s.undisturbed("job", "shipper")
		s.follow(advice, "kubectl lastcall rescue -n").printed("saved the log of shipper")
		saved := run(s.T, "sh", "-c", `cd "$0" && stat -c '%a %n' . * && cat *`, s.folder+"/lastcall-logs")
		contains(s.T, s.result("job")+saved, "Complete with 1 pods", "700 .", "600 "+s.namespace+"_job-", "started with")
	})

	unmeshed.scenario(t, "a pod that would fail for a sidecar that has crashed is left", func(s *scenario) {
		s.missed(backoffLimit(1), pods.Work("main", "-for=2s"), failingShipper(script("exit 7")), markedProxy(""))
		advice := s.isLeft("job", "istio-proxy", "LeftRunning", "shipper has exited 7")
		s.follow(advice, "kubectl lastcall rescue").printed("its phase is now Succeeded")
		contains(s.T, s.result("job"), "Complete with 1 pods")
	})
}

func TestSignals(t *testing.T) {
	install(t)
	t.Run("scenarios", func(t *testing.T) {
		signalsThatWork(t)
		signalsThatCannot(t)
	})
}

func signalsThatWork(t *testing.T) {
	once := backoffLimit(0)
	unmeshed.scenario(t, "the quit URL comes before the signal, under restricted Pod Security", func(s *scenario) {
		run(s.T, "kubectl", "label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
		s.missed(once, pods.Work("main", ""), markedProxy("", func(c *corev1.Container) { c.SecurityContext = pods.Restricted(1337) }))
		contains(s.T, s.wasSignalled(s.succeeds("job"), "istio-proxy"), "asked to quit")
	})

	unmeshed.scenario(t, "once the work has failed, any sidecar is signalled, as the kubelet would do it", func(s *scenario) {
		// If its child were signalled too, that would say so first.
		parent := script(`/standin agent & trap 'sleep 1; echo parent stops; exit 9' TERM; wait`)
		s.missed(once, pods.Work("main", "-exit=3"), failingShipper(parent),
			func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) })
		log := s.wasSignalled(s.ends("job", corev1.PodFailed, codes{"main": 3, "shipper": 9}), "shipper")
		if contains(s.T, log, "parent stops"); strings.Contains(log, "stopped cleanly") {
			s.Error("the signal reached a child")
		}
	})

	unmeshed.scenario(t, "a profile's signalGroup reaches the program under a shell, before its proxy is stopped", func(s *scenario) {
		vault := pods.Standin("vault-agent", "")
		script("/standin agent -drain=2s -proxy=" + pods.Istio.Admin() + "; exit $?")(&vault)
		s.missed(once, pods.Work("main", ""), pods.With(vault), markedProxy(""),
			pods.Annotate("vault.hashicorp.com/agent-inject-status", "injected"))
		contains(s.T, s.log(s.succeeds("job"), "vault-agent"), "stopped cleanly")
	})

	unmeshed.scenario(t, "a proxy that ignores the signal is replaced, once somebody asks", func(s *scenario) {
		pod := s.missed(once, pods.Work("main", ""), markedProxy("-no-quit -on-term=ignore"), terminationGrace(2),
			pods.Annotate(names.Grace, "1"))
		s.isLeft("job", "istio-proxy", "NoInitd", "still runs after its grace")
		s.kubectl("annotate", "pod", pod.Name, names.Method+"=replace")
		s.event(s.succeeds("job"), "ImageReplaced")
	})

	ownUser := func(c *corev1.Container) { c.Image = pods.OwnUserImage }
	unmeshed.scenario(t, "a sidecar whose user only its image knows is signalled by root", func(s *scenario) {
		s.missed(once, pods.Work("main", ""), markedProxy("-no-quit", ownUser))
		s.wasSignalled(s.succeeds("job"), "istio-proxy")
	})

	unmeshed.scenario(t, "or, where the pod forbids root, by a person who names that user", func(s *scenario) {
		s.missed(once, pods.Work("main", ""), markedProxy("-no-quit", ownUser),
			func(pod *corev1.Pod) { pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true)} })
		if pods.Status(s.exited("job", "main"), "istio-proxy").User == nil { // a newer runtime reports the user
			s.isLeft("job", "istio-proxy", "NoInitd", "--uid")
			s.lastcall("rescue", "--uid=4242").succeeds()
		}
		contains(s.T, s.log(s.succeeds("job"), "istio-proxy"), "got SIGTERM")
	})

	route{mesh: pods.Istio, order: cluster.MeshFirst}.scenario(t, "a signal does a swapped image no harm", func(s *scenario) {
		must(s.T, kube.Swap(pods.Istio))
		// With no mount of the annotations, and under strict mTLS, nothing else reaches its initd.
		s.missed(once, pods.Work("main", ""), outsideTheMesh, pods.Firewall("DROP"),
			markedProxy("", func(c *corev1.Container) { c.Image = pods.Istio.SwappedImage() }))
		s.wasSignalled(s.succeeds("job"), "istio-proxy")
	})
}

func signalsThatCannot(t *testing.T) {
	once := backoffLimit(0)
	unmeshed.scenario(t, "a name alone gets no signal", func(s *scenario) {
		s.missed(once, pods.Work("main", ""), pods.With(shipper("istio-proxy", "-exit=143")))
		s.isLeft("job", "istio-proxy", "NoInitd", "it may not exit 0")
	})

	unmeshed.scenario(t, "nor does a sidecar with a preStop hook", func(s *scenario) {
		hook := preStop(corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", "0"}}})
		s.missed(once, pods.Work("main", "-exit=3"), failingShipper(hook))
		s.isLeft("job", "shipper", "NoInitd", "preStop hook")
	})

	unmeshed.scenario(t, "nor one whose exit code the Job's policy would see", func(s *scenario) {
		needs(s.T, 26, "podFailurePolicy")
		s.missed(onExitCodes(batchv1.PodFailurePolicyActionIgnore, "In", 143), pods.Work("main", "-exit=3"), failingShipper())
		s.isLeft("job", "shipper", "NoInitd", "podFailurePolicy")
	})

	unmeshed.scenario(t, "a proxy that a native sidecar would need is left", func(s *scenario) {
		needs(s.T, 29, "native sidecars")
		uploader := pods.Standin("uploader", "agent")
		uploader.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		s.missed(once, pods.Work("main", ""), markedProxy(""),
			func(pod *corev1.Pod) { pod.Spec.InitContainers = []corev1.Container{uploader} })
		s.isLeft("job", "istio-proxy", "LeftRunning", "native sidecar uploader")
		s.lastcall("rescue").fails(3, "skipped 1 pod")
		s.lastcall("rescue", "--force").printed("would be lost", "istio-proxy stopped with exit code 0")
	})

	unmeshed.scenario(t, "a pod whose ephemeral container is refused ends once it is not", func(s *scenario) {
		// Pod Security then judges the whole pod again, by a level that may have become stricter.
		const level = "pod-security.kubernetes.io/enforce"
		s.job("job", pods.Work("main", ""), markedProxy(""), optOut)
		pod := s.exited("job", "main")
		s.kubectl("label", "namespace", s.namespace, level+"=restricted")
		s.kubectl("annotate", "pod", pod.Name, names.Enabled+"-")
		s.isLeft("job", "istio-proxy", "NoInitd", "the cluster refuses our ephemeral container")
		s.lastcall("rescue").fails(3, "skipped 1 pod").printed("refuses our ephemeral container")
		s.kubectl("label", "namespace", s.namespace, level+"-")
		s.wasSignalled(s.succeeds("job"), "istio-proxy")
	})
}

// Failures are made old by an edit of the runtime's records, so this disturbs the node.
func oldFailures(t *testing.T) {
	needsOurNode(t)
	must(t, kube.Uninstall(t.Context()))
	s := unmeshed.newScenario(t)
	s.jobWith("payments", backoffLimit(1), pods.Work("main", "-exit=3"), markedProxy(""))
	s.jobWith("final", backoffLimit(0), pods.Work("main", "-exit=3"), markedProxy(""))
	must(t, kube.Backdate(t.Context(), "main", s.exited("payments", "main"), s.exited("final", "main")))
	s.jobWith("recent", backoffLimit(1), pods.Work("main", "-exit=3"), markedProxy(""))
	s.exited("recent", "main")
	contains(t, strings.Join(strings.Fields(s.lastcall("status", "--templates").succeeds()), " "),
		"failed retries none the work failed over an hour ago", "failed retries signal", "failed fails signal")

	install(t)
	contains(t, s.result("final")+s.result("recent"), "Failed with 1 podsFailed with 2 pods")
	s.isLeft("payments", "istio-proxy", "LeftRunning", "the work failed over an hour ago")
	s.lastcall("rescue").printed("job/payments may run it again", "istio-proxy stopped with exit code 0")
	contains(t, s.result("payments"), "Failed with 2 pods")
}
