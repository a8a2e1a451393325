//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// TestNewPods has the pods for which the usual injection would have a cost.
func TestNewPods(t *testing.T) {
	install(t)
	t.Run("scenarios", func(t *testing.T) {
		nothingIsLost(t)
		fileCapabilities(t)
		failuresShow(t)
		owners(t)
		largePods(t)
	})
}

func nothingIsLost(t *testing.T) {
	uploader := func(s *scenario) pods.Option {
		return pods.WithNative(pods.Standin("uploader", "agent -proxy="+s.mesh.Admin()))
	}
	for _, r := range []route{injectedIstio, injectedLinkerd} {
		r.eachMethod(t, "a native uploader still has its proxy as it stops, under "+string(r.mesh), func(s *scenario) {
			needsNative(s.T)
			pod := s.unharmed("pod", s.work("main", "-await-proxy"), uploader(s))
			contains(s.T, s.log(pod, "uploader"), "stopped cleanly")
		})
	}
	injectedIstio.scenario(t, "a proxy that cannot be made native is left to the uploader, until the pod asks", func(s *scenario) {
		needs(s.T, 29, "native sidecars")
		s.job("job", s.work("main", "-await-proxy"), uploader(s), pods.Annotate("sidecar.istio.io/nativeSidecar", "false"))
		s.isLeft("job", "istio-proxy", "LeftRunning", "only after the proxy")
		s.kubectl("annotate", "pod", s.exited("job", "main").Name, names.Method+"=initd")
		s.succeeds("job")
	})

	unmeshed.eachMethod(t, "a script finishes its flush after the work", func(s *scenario) {
		pod := s.unharmed("pod", shell("main", ": >/dev/shm/done"), pods.Annotate(names.Grace, "30"),
			helper("", script("until [ -e /dev/shm/done ]; do sleep 1; done; sleep 6; echo flushed")))
		contains(s.T, s.log(pod, "helper"), "flushed")
		contains(s.T, s.log(s.await(twinOf("pod"), "to end", pods.Final), "helper"), "flushed")
	})
	unmeshed.scenario(t, "a handler that is set late gets the signal", func(s *scenario) {
		pod := s.unharmed("pod", shell("main", ": >/dev/shm/done"), pods.Annotate(names.Grace, "1h"), helper("", script(
			"until [ -e /dev/shm/done ]; do sleep 1; done; sleep 6; trap 'echo got TERM; exit' TERM; sleep 3600 & wait")))
		contains(s.T, s.log(pod, "helper"), "got TERM")
	})
	unmeshed.scenario(t, "a sidecar that only idles does not use its grace", func(s *scenario) {
		s.unharmed("pod", pods.Work("main", ""), pods.Annotate(names.Grace, "1h"), helper("", script("exec sleep 3600")))
	})

	for key, value := range map[string]string{names.Sidecars: "main-postgres,redis", names.Workload: "main-files"} {
		unmeshed.scenario(t, "a dump in the first container outlasts the namespace's "+key, func(s *scenario) {
			options := []pods.Option{
				shell("main-postgres", "trap 'exit 143' TERM; sleep 8 & wait; echo whole"), pods.Work("main-files", ""),
				pods.With(pods.Standin("redis", "agent")),
			}
			run(s.T, "kubectl", "annotate", "namespace", s.namespace, key+"="+value)
			eventually(s.T, func() error { return has(s.admitted(options...).Annotations[names.Injected], "redis") })
			contains(s.T, s.log(s.unharmed("pod", options...), "main-postgres"), "whole")
		})
	}

	// After failed work a sidecar is signalled whatever its exit code, so nothing else protects this dump.
	for name, r := range map[string]route{"held": injectedIstio, "on the fast path": fastPath} {
		r.scenario(t, "such a dump outlasts failed work when it is "+name, func(s *scenario) {
			options := []pods.Option{
				shell("main-postgres", "trap 'exit 143' TERM; sleep 20 & wait; echo whole"), s.work("main", "-await-proxy -exit=3"),
				pods.With(pods.Standin("redis", "agent")),
			}
			run(s.T, "kubectl", "annotate", "namespace", s.namespace, names.Sidecars+"=main-postgres,redis")
			eventually(s.T, func() error { return has(s.admitted(options...).Annotations[names.Injected], "redis") })
			contains(s.T, s.log(s.unharmed("pod", options...), "main-postgres"), "whole")
		})
	}

	injectedIstio.scenario(t, "a deleted OnFailure pod whose work exits 0 succeeds", func(s *scenario) {
		s.job("job", pods.OnFailure, s.work("main", "-announce -for=1h -after-term=1ms"))
		s.cutShortBy(deletion)
		if kube.Minor >= 27 { // before that a deleted pod gets no final phase
			s.succeeds("job")
		}
	})
}

func fileCapabilities(t *testing.T) {
	for name, r := range map[string]route{"a held workload": injectedIstio, "a workload on the fast path": fastPath} {
		r.scenario(t, name+" keeps its file capability", func(s *scenario) {
			main := pods.Standin("main", "")
			pods.Capable(&main, pods.PrintCapabilities)
			contains(s.T, s.log(s.unharmed("pod", pods.With(main)), "main"), pods.BindsLowPorts)
		})
	}
	unmeshed.scenario(t, "a sidecar keeps its file capability", func(s *scenario) {
		s.podAndTwin("pod", pods.Work("main", "-until-released"), helper("", func(c *corev1.Container) {
			pods.Capable(c, "trap 'exit 0' TERM; "+pods.PrintCapabilities+"; sleep 3600 & wait")
		}))
		for _, name := range []string{"pod", twinOf("pod")} {
			eventually(s.T, func() error { return has(s.log(s.running(name), "helper"), pods.BindsLowPorts) })
		}
		if s.release("pod"); kube.Minor >= 32 {
			s.noWorseThanTwin("pod")
		} else {
			s.event(s.exited("pod", "main"), "NoInitd")
		}
	})
}

func failuresShow(t *testing.T) {
	blocked := injectedIstio
	blocked.options = []pods.Option{pods.Firewall("REJECT")}
	for name, r := range map[string]route{"a call": injectedIstio, "the annotation": blocked, "the fast path": fastPath} {
		r.scenario(t, "failed work shows as an error after a stop by "+name, func(s *scenario) {
			s.unharmed("pod", s.work("main", "-await-proxy -exit=42"))
			pod := s.failsWith("pod", 42)
			contains(s.T, s.kubectl("get", "pod", "pod"), "Error")
			contains(s.T, pods.Status(pod, "istio-proxy").State.Terminated.Message, `"workloadExitCode":42`)
			if s.event(pod, "WorkloadEnded"); len(s.events(pod, "SidecarExitCode")) > 0 {
				s.Error("the code counts as the sidecar's own")
			}
		})

		r.scenario(t, "a rule for the proxy does not see the workload's code after a stop by "+name, func(s *scenario) {
			needs(s.T, 26, "podFailurePolicy")
			ignoresProxy := func(job *batchv1.JobSpec) {
				onExitCodes(batchv1.PodFailurePolicyActionIgnore, "In", 42)(job)
				job.BackoffLimit, job.PodFailurePolicy.Rules[0].OnExitCodes.ContainerName = new(int32(0)), new("istio-proxy")
			}
			s.jobWith("job", ignoresProxy, s.work("main", "-exit=42"), pods.Istio.Declare)
			contains(s.T, s.result("job"), "Failed with 1 pods")
			s.ends("job", corev1.PodFailed, codes{"main": 42})
		})
	}

	injectedIstio.scenario(t, "kubectl run returns the workload's code", func(s *scenario) {
		_, err := cluster.Run(nil, "kubectl", "-n", s.namespace, "run", "work", "--attach", "--restart=Never", "--pod-running-timeout=5m",
			"--image="+pods.Image, "--command", "--", "/standin", "work", "-for=3s", "-exit=42")
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 42 {
			s.Errorf("got %v", err)
		}
	})
}

func owners(t *testing.T) {
	injectedIstio.scenario(t, "KubeRay finds its worker in the first container", func(s *scenario) {
		pod := s.unharmed("pod", s.work("main", "-await-proxy"), noCommand, pods.Label("ray.io/is-ray-node", "yes"))
		if first := pod.Spec.Containers[0].Name; first != "main" {
			s.Errorf("that is %s", first)
		}
	})
	unmeshed.scenario(t, "Dagster sees no native sidecar's exit code", func(s *scenario) {
		s.podAndTwin("pod", pods.Work("main", ""), failingShipper(), pods.Label("app.kubernetes.io/name", "dagster"))
		s.event(s.exited("pod", "main"), "NoInitd")
		s.lastcall("rescue", "pod").succeeds()
		if native := nativeSidecars(s.noWorseThanTwin("pod")); len(native) > 0 {
			s.Errorf("%q are native", native)
		}
	})
	injectedIstio.scenario(t, "our preStop hook does not keep a sidecar with no initd from its signal", func(s *scenario) {
		s.pod("pod", s.work("main", "-exit=3"), failingShipper(), pods.Label("app.kubernetes.io/name", "dagster"))
		pod := s.ends("pod", corev1.PodFailed, codes{"main": 3, "shipper": 143, "istio-proxy": 3})
		contains(s.T, pod.Spec.String(), "prestop")
		s.wasSignalled(pod, "shipper")
	})
}

func largePods(t *testing.T) {
	injectedIstio.scenario(t, "an annotation that repeats one key costs the controlplane nothing", func(s *scenario) {
		// 7.5 KB is short enough to be parsed, and 50 KB is not.
		for name, lines := range map[string]int{"short": 1500, "long": 10000} {
			s.unharmed(name, s.work("main", "-await-proxy"), pods.Annotate("proxy.istio.io/config", strings.Repeat("a: 1\n", lines)))
		}
		// The heap's size is the largest that it has been.
		if heap := sumOverReplicas(s.T, "go_memstats_heap_sys_bytes"); heap == 0 || heap > 128<<20 {
			s.Errorf("the replicas' heaps have reached %d MiB", heap>>20)
		}
	})
	unmeshed.scenario(t, "a pod with too many containers is admitted as it is", func(s *scenario) {
		bare := func(name string) pods.Option {
			return pods.With(corev1.Container{Name: name, Image: pods.Image, Command: []string{"/standin"}})
		}
		var options []pods.Option
		var sidecars []string
		for i := range 800 {
			sidecars = append(sidecars, fmt.Sprint("s", i))
			options = append(options, bare(fmt.Sprint("main-", i)), bare(sidecars[i]))
		}
		pod := s.admitted(append(options, pods.Annotate(names.Sidecars, strings.Join(sidecars, ",")))...)
		contains(s.T, pod.Annotations[names.Warnings], "limit of 500 containers")
		if slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Command[0] != "/standin" }) {
			s.Error("it was injected")
		}
	})
}

// workRuns is for a pod that cannot have our image. Where the cluster has no native sidecars, nothing can then end it.
func (s *scenario) workRuns(name, reason string) {
	s.Helper()
	pod, _ := s.podAndTwin(name, pods.Work("main", ""), helper(""))
	if kube.Minor >= 32 {
		contains(s.T, s.noWorseThanTwin(name).Annotations[names.Injected], reason)
		return
	}
	contains(s.T, s.event(pod, "NotWrapped").Message, "Lastcall's image")
	s.exited(name, "main")
}
