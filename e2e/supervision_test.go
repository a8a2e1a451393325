//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

const (
	// upUntilStopped ends a sidecar's script. A workload that begins with onceHelperIsUp knows that its traps are set.
	upUntilStopped = `; : >/dev/shm/up; sleep 3600 & wait`
	onceHelperIsUp = `until [ -e /dev/shm/up ]; do sleep 0.1; done`
	// callHelper fails unless a helper answers. untilHelperAnswers waits for one.
	callHelper         = `/standin work -call=http://127.0.0.1:8201`
	untilHelperAnswers = `until ` + callHelper + ` 2>/dev/null; do sleep 0.2; done`
)

// wrappedQuitImage is pods.QuitImage after wrap-image.
const wrappedQuitImage = "localhost/standin-quit:wrapped"

func supervision(t *testing.T) {
	must(t, kube.Wrap(pods.QuitImage, wrappedQuitImage))
	basicEndings(t, injectedIstio.nativeByHand)
	crashes(t)
	kubeletSignals(t)
	cutShort(t)
	silentWorkloads(t)
	promptDeletions(t)
	gentleStops(t)
	faultsOfInitd(t)
}

func crashes(t *testing.T) {
	unmeshed.likeNative(t, "a sidecar that crashes once comes back", func(s *scenario) {
		s.job("job", shell("main", untilHelperAnswers),
			helper("", script(`[ -e /dev/shm/ran ] || { : >/dev/shm/ran; sleep 2; exit 7; }; exec /standin agent -listen=:8201`)))
		if pod := s.succeeds("job"); !s.native {
			contains(s.T, s.event(pod, "SidecarRestarted").Message, "restarts: 1", "exit code 7")
			contains(s.T, s.log(pod, "helper"), "restarting it")
		}
	})

	injectedLinkerd.likeNative(t, "a proxy that crashes carries traffic again", func(s *scenario) {
		admin := s.mesh.Admin()
		s.job("job",
			shell("main", "/standin work -await-proxy -proxy="+admin+" -crash-proxy=7 && /standin work -await-proxy -proxy="+admin))
		s.succeeds("job")
	})

	unmeshed.likeNative(t, "a crash loop does not hold the pod", func(s *scenario) {
		s.job("job", pods.OnFailure, pods.Work("main", "-for=5s"), helper("", script("sleep 2; exit 7")))
		if pod := s.succeeds("job"); !s.native {
			contains(s.T, s.event(pod, "SidecarRestarted").Message, "exit code 7")
		}
	})

	injectedIstio.besideNative(t, "a retry waits for the new proxy after the old one was killed", func(s *scenario) {
		needsOurNode(s.T)
		s.job("job", pods.OnFailure, s.work("main", "-announce -survive-crash -until-released"))
		must(s.T, cluster.KillContainer(s.working(), "istio-proxy"))
		// After a second kill the kubelet backs off, so the retry comes before the third proxy.
		pod := s.await("job", "to run its proxy again", func(pod *corev1.Pod) bool {
			proxy := pods.Status(pod, "istio-proxy")
			return proxy.RestartCount > 0 && proxy.Ready
		})
		must(s.T, cluster.KillContainer(pod, "istio-proxy"))
		must(s.T, cluster.KillContainer(pod, "main"))
		s.await("job", "to retry", func(pod *corev1.Pod) bool { return pods.Status(pod, "main").RestartCount > 0 })
		s.release("job")
		if retries := pods.Status(s.succeeds("job"), "main").RestartCount; retries != 1 {
			s.Errorf("the workload needed %d retries", retries)
		}
	})

	unmeshed.scenario(t, "a sidecar that exits 0 stays down", func(s *scenario) {
		s.job("job", pods.OnFailure, pods.Work("main", "-until-released"), helper("", script("echo ran")))
		s.exited("job", "helper")
		s.release("job")
		if pod := s.succeeds("job"); s.log(pod, "helper") != "ran\n" || pods.Status(pod, "helper").State.Terminated.Message != "" {
			s.Errorf("the helper wrote %q, and ended as %v", s.log(pod, "helper"), pods.Status(pod, "helper"))
		}
	})
}

// kubeletSignals are those that a sidecar gets although its pod is not ending.
func kubeletSignals(t *testing.T) {
	failsOnce := func(c *corev1.Container) {
		c.LivenessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{
				Command: []string{"sh", "-c", "[ -e /dev/shm/probed ] || [ ! -e /dev/shm/up ] || { : >/dev/shm/probed; exit 1; }"},
			}},
			PeriodSeconds: 2, TimeoutSeconds: 30, FailureThreshold: 1, TerminationGracePeriodSeconds: new(int64(9)),
		}
	}
	for name, tc := range map[string]struct {
		trap    string
		options []pods.Option
	}{
		"under Never":            {trap: "exit 143"},
		"when the sidecar hangs": {trap: ""},
		"on the fast path":       {trap: "exit 143", options: []pods.Option{pods.Annotate(names.WrapWorkload, "true")}},
	} {
		route{options: tc.options}.likeNative(t, "a failed probe does not fail the pod "+name, func(s *scenario) {
			s.job("job", terminationGrace(9), pods.Work("main", "-until-released"),
				helper("", script("trap '"+tc.trap+"' TERM"+upUntilStopped), failsOnce))
			s.await("job", "to lose its helper", func(pod *corev1.Pod) bool {
				return pods.Status(pod, "helper").State.Terminated != nil || pods.Status(pod, "helper").RestartCount > 0
			})
			s.release("job")
			s.succeeds("job")
		})
	}

	unmeshed.likeNative(t, "after a failed probe under OnFailure the sidecar comes back", func(s *scenario) {
		s.job("job", pods.OnFailure, shell("main", untilHelperAnswers),
			helper("", script("[ -e /dev/shm/probed ] && exec /standin agent -listen=:8201; trap 'exit 0' TERM"+upUntilStopped), failsOnce))
		s.succeeds("job")
	})

	unmeshed.scenario(t, "a sidecar whose probe keeps failing is not held for the grace", func(s *scenario) {
		s.job("job", pods.OnFailure, terminationGrace(3600), shell("main", untilHelperAnswers),
			helper("", script("[ -e /dev/shm/up ] && exec /standin agent -listen=:8201; trap 'exit 0' TERM"+upUntilStopped),
				func(c *corev1.Container) {
					c.LivenessProbe = tcpProbe(8201)
					c.LivenessProbe.InitialDelaySeconds, c.LivenessProbe.PeriodSeconds = 3, 1
				}))
		s.succeeds("job")
	})

	injectedIstio.likeNative(t, "after a dead sandbox under OnFailure the proxy comes back", func(s *scenario) {
		s.job("job", pods.OnFailure, s.work("main", "-announce -until-released"))
		s.killSandbox(s.working())
		s.await("job", "to run its workload again", func(pod *corev1.Pod) bool { return pods.Status(pod, "main").RestartCount > 0 })
		s.release("job")
		s.succeeds("job")
	})

	unmeshed.scenario(t, "a new sandbox reruns a Never container only in a pod with no init container", func(s *scenario) {
		needs(s.T, 34, "restart policies of containers")
		s.podAndTwin("pod", pods.OnFailure, pods.Work("main-once", ""), pods.Work("main", "-until-released"), helper(""),
			func(pod *corev1.Pod) { pod.Spec.Containers[0].RestartPolicy = new(corev1.ContainerRestartPolicyNever) })
		for name, want := range map[string]int32{"pod": 0, twinOf("pod"): 1} {
			s.killSandbox(s.exited(name, "main-once"))
			pod := s.await(name, "to run again", func(pod *corev1.Pod) bool { return pods.Status(pod, "main").RestartCount > 0 })
			if got := pods.Status(pod, "main-once").RestartCount; got != want {
				s.Errorf("in %s it was rerun %d times, want %d", name, got, want)
			}
		}
		s.release("pod")
		s.succeeds("pod")
	})

	injectedIstio.likeNative(t, "a dead sandbox under Never does not fail a good pod", func(s *scenario) {
		s.job("job", s.work("main", "-announce -for=1h -after-term=1s"), pods.Proxy("-no-quit -on-term=143"))
		s.killSandbox(s.working())
		s.succeeds("job")
	})
}

func (s *scenario) killSandbox(pod *corev1.Pod) {
	s.Helper()
	needsOurNode(s.T)
	must(s.T, cluster.KillSandbox(pod))
}

func gentleStops(t *testing.T) {
	unmeshed.likeNative(t, "a sidecar revokes in its hook and has the pod's grace to flush", func(s *scenario) {
		revoke := corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "echo revoked >/dev/shm/log"}}}
		s.job("job", terminationGrace(60), shell("main", onceHelperIsUp),
			helper("", script(`trap 'read hook </dev/shm/log; sleep 20; echo $hook and flushed; exit' TERM`+upUntilStopped),
				preStop(revoke)))
		contains(s.T, s.log(s.succeeds("job"), "helper"), "revoked and flushed")
	})

	unmeshed.besideNative(t, "a sidecar has the default grace of 30 s too", func(s *scenario) {
		s.job("job", shell("main", onceHelperIsUp), helper("", script(`trap 'sleep 13; echo flushed; exit' TERM`+upUntilStopped)))
		contains(s.T, s.log(s.succeeds("job"), "helper"), "flushed")
	})

	unmeshed.likeNative(t, "a sidecar's httpGet hook is called on the pod's IP", func(s *scenario) {
		hook := corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/hook", Port: intstr.FromString("admin")}}
		s.job("job", shell("main", untilHelperAnswers),
			helper("-listen=[$(IP)]:8202,127.0.0.1:8201", preStop(hook), func(c *corev1.Container) {
				c.Env, c.Ports = []corev1.EnvVar{pods.FieldVariable("IP", "status.podIP")}, []corev1.ContainerPort{
					{Name: "admin", ContainerPort: 8202},
				}
			}))
		contains(s.T, s.log(s.succeeds("job"), "helper"), "the hook was called", "stopped cleanly")
	})

	unmeshed.likeNative(t, "a sidecar's sleep hook is slept", func(s *scenario) {
		needs(s.T, 30, "sleep hooks")
		s.job("job", shell("main", untilHelperAnswers),
			helper("-listen=:8201", preStop(corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 7}})))
		s.outlived(s.succeeds("job"), "helper", 7*time.Second)
	})

	unmeshed.scenario(t, "wrap-image takes the stop signal from the image", func(s *scenario) {
		s.job("job", shell("main", onceHelperIsUp), helper("", script(saysItsSignal), swappedIn))
		contains(s.T, s.log(s.succeeds("job"), "helper"), "got QUIT")
	})

	unmeshed.scenario(t, "a kill after the grace is not hidden", func(s *scenario) {
		s.job("job", terminationGrace(3600), pods.Annotate(names.Grace, "1"), shell("main", onceHelperIsUp),
			helper("", script(`trap '' TERM; printf 'its own words' >/dev/termination-log`+upUntilStopped)))
		pod := s.succeeds("job")
		contains(s.T, pods.Status(pod, "helper").State.Terminated.Message, "its own words\ninitd: ", `"exitCode":137`, `"killed":true`)
		contains(s.T, s.log(pod, "helper"), "the grace is over")
		contains(s.T, s.event(pod, "SidecarKilled").Message, "helper")
	})
}

const saysItsSignal = `trap 'echo got QUIT; exit' QUIT; trap 'echo got USR1; exit' USR1` + upUntilStopped

// quitterProfile is an item for the chart value profiles, which signalsOfAProfile needs.
const quitterProfile = "- {name: quitter, containers: [quitter], stopSignal: QUIT}\n"

func signalsOfAProfile(t *testing.T) {
	quitter := pods.Standin("quitter", "")
	quitter.Image = pods.QuitImage
	script(saysItsSignal)(&quitter)

	unmeshed.likeNative(t, "a profile gives the image's stop signal", func(s *scenario) {
		s.job("job", shell("main", onceHelperIsUp), pods.With(quitter))
		contains(s.T, s.log(s.succeeds("job"), "quitter"), "got QUIT")
	})

	unmeshed.likeNative(t, "lifecycle.stopSignal comes before that", func(s *scenario) {
		needs(s.T, 33, "lifecycle.stopSignal")
		signalled := quitter
		signalled.Lifecycle = &corev1.Lifecycle{StopSignal: new(corev1.SIGUSR1)}
		s.job("job", shell("main", onceHelperIsUp),
			pods.With(signalled), func(pod *corev1.Pod) { pod.Spec.OS = &corev1.PodOS{Name: corev1.Linux} })
		if s.native {
			contains(s.T, s.log(s.succeeds("job"), "quitter"), "got ") // an old runtime ignores the field
			return
		}
		contains(s.T, s.log(s.succeeds("job"), "quitter"), "got USR1")
	})
}

// swappedIn runs the container's command under the initd of a wrapped image.
func swappedIn(c *corev1.Container) {
	c.Image, c.Command = wrappedQuitImage, append([]string{"/initd", "--"}, c.Command...)
}

func faultsOfInitd(t *testing.T) {
	injectedIstio.likeNative(t, "Go's variables reach a child that is not Go", func(s *scenario) {
		variables := func(c *corev1.Container) {
			c.Env = []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: "512Mi"}, {Name: "GODEBUG", Value: "inittrace=1"}}
		}
		const show = `echo $GOMEMLIMIT $GODEBUG`
		s.job("job", shell("main", onceHelperIsUp+"; "+show, variables),
			helper("", script(show+"; trap exit TERM"+upUntilStopped), variables))
		pod := s.succeeds("job")
		for _, container := range []string{"main", "helper"} {
			if log := s.log(pod, container); !strings.HasPrefix(log, "512Mi inittrace=1\n") {
				s.Errorf("%s wrote %q", container, log)
			}
		}
	})

	unmeshed.likeNative(t, "a sidecar that changes its user is stopped with no CAP_KILL", func(s *scenario) {
		s.job("job", shell("main", untilHelperAnswers), helper("", func(c *corev1.Container) {
			c.Command = []string{"setpriv", "--reuid=2000", "/standin", "agent", "-listen=:8201"}
			c.SecurityContext = pods.Restricted(0)
			c.SecurityContext.RunAsNonRoot, c.SecurityContext.Capabilities.Add = nil, []corev1.Capability{"SETUID"}
		}))
		contains(s.T, s.log(s.succeeds("job"), "helper"), "stopped cleanly")
	})

	unmeshed.likeNative(t, "a sidecar is stopped at the limit of processes", func(s *scenario) {
		s.job("job", shell("main", onceHelperIsUp),
			helper("", script(`trap 'echo stopped cleanly; exit' TERM; sleep 3600 & prlimit --nproc=1 --pid 1 && : >/dev/shm/up; wait`)))
		contains(s.T, s.log(s.succeeds("job"), "helper"), "stopped cleanly")
	})

	unmeshed.likeNative(t, "a signal in the sidecar's first instant reaches it", func(s *scenario) {
		s.job("job", shell("main", onceHelperIsUp),
			helper("", script(`trap ': >/dev/shm/up' WINCH; kill -WINCH 1; while :; do sleep 0.1; done`)),
			terminationGrace(2))
		s.succeeds("job")
	})

	ownHosts := func(pod *corev1.Pod) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "hosts", VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: "/etc/hosts"},
		}})
		pod.Spec.Containers[1].VolumeMounts = []corev1.VolumeMount{{Name: "hosts", MountPath: "/etc/hosts", ReadOnly: true}}
	}
	unmeshed.scenario(t, "a hosts file of the pod's own does not hide the host network", func(s *scenario) {
		s.pod("pod", pods.Work("main", "-until-released"), helper("", swappedIn), ownHosts, func(pod *corev1.Pod) {
			pod.Spec.HostNetwork = true
			// This machine's port 4290 may be forwarding to another scenario.
			pod.Spec.Containers[1].Env = []corev1.EnvVar{{Name: "INITD_PORT", Value: "4298"}}
		})
		s.running("pod")
		s.lastcall("stop", "pod", "--force").fails(1, "does not trust port-forward")
		s.release("pod")
		s.succeeds("pod")
	})
	unmeshed.scenario(t, "nor does it cost an injected pod its manual stop", func(s *scenario) {
		s.pod("pod", pods.Work("main", "-until-released"), helper(""), ownHosts)
		s.running("pod")
		s.lastcall("stop", "pod", "--force")
		s.exited("pod", "helper")
	})
}
