//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// status waits until the CLI says that of a Job, and returns all that it says.
func (s *scenario) status(job, want string) (said string) {
	s.Helper()
	eventually(s.T, func() error {
		output, _ := s.plugin("status", "job/"+job).CombinedOutput()
		said = string(output)
		return has(said, want)
	})
	s.Log(said)
	return said
}

// commandsIn returns the script that `status` has printed, without its notes.
func commandsIn(status string) (commands []string) {
	_, advice, _ := strings.Cut(status, "What to do:\n")
	advice, _, _ = strings.Cut(advice, "\n\n")
	for line := range strings.Lines(advice) {
		if !strings.HasPrefix(line, "  #") {
			commands = append(commands, strings.TrimSpace(line))
		}
	}
	return commands
}

// follow runs the commands that `status` has printed, as they stand. The first must start so.
func (s *scenario) follow(status, start string) result {
	s.Helper()
	commands := commandsIn(status)
	if len(commands) == 0 || !strings.HasPrefix(commands[0], start) {
		s.Fatalf("want the advice to start with %q, and got %q", start, commands)
	}
	said := paste(s.T, s.workingDir(), strings.Join(commands, "\n"))
	said.succeeds()
	return said
}

func diagnoses(t *testing.T) {
	injectedIstio.eachMethod(t, "status knows a held workload", func(s *scenario) {
		s.job("job", s.work("main", ""), pods.Proxy("-ready-after=1h"))
		s.status("job", "the workload is held until istio-proxy is ready")
	})

	unmeshed.scenario(t, "status knows one that is held for a proxy with no readiness probe", func(s *scenario) {
		s.job("job", pods.Work("main", ""), pods.With(pods.Istio.Idle("-ready-after=1h")), pods.Istio.Mark)
		s.await("job", "to look ready", func(pod *corev1.Pod) bool { return pods.Status(pod, "istio-proxy").Ready })
		s.status("job", "the workload is held until istio-proxy is ready")
		s.lastcall("status").printed("the workload is held until istio-proxy is ready")
	})

	unmeshed.scenario(t, "status knows that a hold is over before the kubelet does", func(s *scenario) {
		probedLate := func(c *corev1.Container) {
			c.ReadinessProbe = tcpProbe(8201)
			c.ReadinessProbe.InitialDelaySeconds = 3600
		}
		s.job("job", pods.Work("main", "-announce -for=1h"), helper("-listen=:8201", probedLate), pods.Annotate(names.HoldWorkload, "true"))
		s.working()
		s.lastcall("status").printed("waiting for container main; helper is not ready")
	})

	injectedIstio.scenario(t, "status knows one that the hook holds", func(s *scenario) {
		s.job("job", s.work("main", ""), noCommand, pods.Proxy("-ready-after=20s"))
		s.status("job", "the workload is held until istio-proxy is ready")
		s.succeeds("job")
	})

	unmeshed.scenario(t, "status knows a sidecar that is down", func(s *scenario) {
		crashes := []pods.Option{
			pods.Work("main", "-for=1h"), pods.With(pods.Standin("agent", "work -exit=7")), pods.Annotate(names.Sidecars, "agent"),
		}
		s.job("restarting", crashes...)
		s.job("dead", append(crashes, pods.Annotate(names.RestartSidecars, "false"))...)
		s.status("restarting", "agent has crashed with exit code 7 and initd is restarting it")
		s.status("dead", "agent has exited 7 for good")
	})

	unmeshed.scenario(t, "status knows that our image cannot be pulled", func(s *scenario) {
		// The webhook keeps a mirror's name, which another webhook may have given our init container.
		pod := s.admitted(pods.Work("main", ""), helper(""))
		pod.Spec.InitContainers[0].Image, pod.Spec.InitContainers[0].ImagePullPolicy = "localhost/absent:dev", corev1.PullNever
		s.job("job", copyOf(pod))
		contains(s.T, s.status("job", "CannotPullInitd"), "localhost/absent:dev", "is not the controlplane's", "--pull")
	})

	unmeshed.scenario(t, "status leads from an unnamed sidecar to the end of its Job", func(s *scenario) {
		db := pods.Standin("db", "")
		db.Image = pods.CloudSQLImage
		script("exec /cloud_sql_proxy")(&db)
		s.job("job", pods.Work("main", "-exit=3"), pods.With(db))
		advice := s.status("job", "Is that a sidecar?")
		contains(s.T, advice, "its command starts cloud_sql_proxy", "only if it does none of the work")
		contains(s.T, s.event(s.exited("job", "main"), "MaybeSidecar").Message, names.Sidecars+"=db")
		s.follow(advice, "kubectl annotate pod")
		contains(s.T, s.status("job", "job/job failed at"), "BackoffLimitExceeded", "main exited 3")
	})

	unmeshed.scenario(t, "status does not call the work a sidecar when a helper has failed", func(s *scenario) {
		s.job("job", pods.Work("migrate", "-for=1h"), pods.Work("notify", "-exit=1"))
		s.exited("job", "notify")
		if said := s.status("job", "migrate"); strings.Contains(said, names.Sidecars) {
			s.Error("following that advice would stop the migration")
		}
	})

	injectedIstio.scenario(t, "status says which templates depend on Lastcall", func(s *scenario) {
		s.kubectl("create", "cronjob", "nightly", "--image="+pods.Image, "--schedule=0 0 31 2 *", "--", "/standin")
		s.job("plain", pods.Work("main", "-for=1h"), pods.Annotate(pods.Unmeshed, "true"))
		table := strings.Join(strings.Fields(s.lastcall("status", "--templates", "--exit-code").fails(3, "1 template may").stdout), " ")
		contains(s.T, table, "cronjob/nightly istio-proxy yes initd", "job/plain <none> no")
	})
}

func manualStops(t *testing.T) {
	injectedIstio.scenario(t, "stop succeeds when the controller gets there first", func(s *scenario) {
		for _, name := range []string{"first", "second", "third"} {
			s.job(name, s.work("main", ""), s.threeSidecars)
			s.lastcall("stop", s.exited(name, "main").Name).succeeds()
			s.succeeds(name)
		}
	})

	unmeshed.scenario(t, "--set-phase ends what no route can", func(s *scenario) {
		s.job("job", pods.Work("main", ""), helper("-exit=143"), leftAsItIs)
		s.exited("job", "main")
		s.lastcall("rescue").fails(3, "skipped 1 pod").printed("the exit image lacks its command")
		s.lastcall("stop", "job/job").fails(1, "--set-phase")
		s.follow(s.status("job", "CannotReplace"), "kubectl lastcall rescue").printed("may be rejected", "its phase is now Succeeded")
		contains(s.T, s.result("job"), "Complete with 1 pods")
		if phase := s.exited("job", "helper").Status.Phase; phase != corev1.PodSucceeded {
			s.Errorf("the kubelet has made it %s", phase)
		}
	})

	unmeshed.scenario(t, "advice leads to the end of a kept pod that has no initd", func(s *scenario) {
		s.job("job", pods.Work("main", "-exit=3"), failingShipper(), leftAsItIs, pods.Annotate(names.KeepOnFailure, "true"))
		_, advice, _ := strings.Cut(s.status("job", "KeptOnFailure"), "when you have finished with it: ")
		s.lastcall("stop", "job/job").fails(1, "kubectl annotate pod")
		paste(s.T, s.TempDir(), strings.ReplaceAll(advice, "; then ", "\n")).succeeds()
		s.ends("job", corev1.PodFailed, codes{"main": 3, "shipper": 143})
	})

	unmeshed.scenario(t, "rescue waits for a sidecar that outlasts its grace", func(s *scenario) {
		// Its PID 1 is a shell, so a kill would reach the program, and fail the pod.
		// The exit image has no prlimit, which leaves only a signal.
		slow := corev1.Container{
			Name: "vault-agent", Image: pods.Image, Command: []string{"prlimit", "sh", "-ec", "/standin agent -drain=4s; true"},
		}
		s.missed(backoffLimit(0), pods.Work("main", "-for=1s"), pods.With(slow), pods.Annotate(names.Grace, "1"),
			pods.Annotate("vault.hashicorp.com/agent-inject-status", "injected"))
		s.lastcall("rescue", "job/job").succeeds()
		s.succeeds("job")
	})
}

// Under strict mTLS, and with no annotation route, nothing of the controlplane's reaches such an initd.
func TestASwappedImageThatNoCallReaches(t *testing.T) {
	install(t, "webhook.enabled=false")
	must(t, kube.Swap(pods.Istio))
	s := route{mesh: pods.Istio, order: cluster.MeshFirst, swapped: true}.newScenario(t)
	for _, name := range []string{"rescued", "left"} {
		s.job(name, s.work("main", ""), pods.Annotate(pods.ProxyImage, pods.Istio.SwappedImage()))
	}
	s.status("rescued", "initd runs in istio-proxy, but the mesh turns the controlplane's call away")
	s.lastcall("rescue", "job/rescued").succeeds()
	pod := s.succeeds("rescued")
	contains(t, s.log(pod, "istio-proxy"), "kubectl lastcall rescue")
	if len(pod.Spec.EphemeralContainers) > 0 {
		t.Error("rescue signalled past initd")
	}

	must(t, kube.Uninstall(t.Context()))
	s.follow(s.status("left", "Lastcall is not installed, so nothing stops istio-proxy"), "kubectl lastcall stop")
	s.succeeds("left")
}
