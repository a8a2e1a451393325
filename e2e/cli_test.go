//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

type result struct {
	t              *testing.T
	code           int
	stdout, stderr string
}

// plugin goes through kubectl, as users do.
func (s *scenario) plugin(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), "kubectl", append([]string{"lastcall", "-n", s.namespace}, args...)...)
	cmd.Dir, cmd.Env = s.workingDir(), append(os.Environ(), "PATH="+cluster.Program("")+":"+os.Getenv("PATH"))
	return cmd
}

func (s *scenario) workingDir() string {
	if s.folder == "" {
		s.folder = s.TempDir()
	}
	return s.folder
}

func (s *scenario) lastcall(args ...string) result {
	var stdout, stderr bytes.Buffer
	cmd := s.plugin(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	s.Logf("$ kubectl lastcall %s\n%s%s", strings.Join(args, " "), &stdout, &stderr)
	return result{s.T, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// paste runs commands as a reader of the manual would, and stops at the first that fails.
func paste(t *testing.T, dir, commands string) result {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", commands)
	cmd.Env = append(os.Environ(), "PATH="+cluster.Program("")+":"+os.Getenv("PATH"), "IMAGE=localhost/lastcall:dev")
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	_ = cmd.Run()
	t.Logf("$ %s\n%s%s", commands, &stdout, &stderr)
	return result{t, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (r result) succeeds() string {
	r.t.Helper()
	if r.code != 0 {
		r.t.Fatalf("exit code %d", r.code)
	}
	return r.stdout
}

// fails demands one clear line.
func (r result) fails(code int, message string) result {
	r.t.Helper()
	if r.code != code || strings.Count(r.stderr, "\n") != 1 || !strings.Contains(r.stderr, message) {
		r.t.Errorf("got exit code %d and %q; want %d and one line with %q", r.code, r.stderr, code, message)
	}
	return r
}

func (r result) printed(wants ...string) {
	r.t.Helper()
	contains(r.t, r.stdout+r.stderr, wants...)
}

func TestCLIBeforeInstalling(t *testing.T) {
	must(t, kube.Uninstall(t.Context()))
	s := injectedIstio.newScenario(t)
	requests := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
			"cpu": resource.MustParse("50m"), "memory": resource.MustParse("64Mi"),
		}
	}
	s.job("stuck", s.work("main", "-await-proxy"), s.threeSidecars,
		requests, func(pod *corev1.Pod) { pod.Spec.Containers[2].Command = []string{"/standin"} })
	s.job("busy", s.work("main", "-await-proxy -until-released"))
	s.job("sql", pods.Work("main", ""), pods.With(pods.Standin("cloud-sql-proxy", "agent -exit=143")),
		pods.Annotate(pods.Unmeshed, "true"), requests)
	restricted := unmeshed.newScenario(t)
	run(t, "kubectl", "label", "namespace", restricted.namespace, "pod-security.kubernetes.io/enforce=restricted")
	restricted.job("shared", pods.Work("main", ""),
		pods.With(pods.Standin("vault-agent", "agent")), func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) })
	stuck := s.exited("stuck", "main")
	s.exited("sql", "main")
	s.running("busy")
	restricted.exited("shared", "main")

	s.lastcall("status").printed("no initd in vault-agent, custom, and Lastcall is not installed", "waiting for container main",
		"2 stuck pods, holding 100m CPU and 128Mi")
	s.lastcall("status", "job/sql").printed("--set-phase")
	s.lastcall("status", "--exit-code").fails(3, "2 stuck pods")
	s.lastcall("check").fails(3, "not installed")
	s.lastcall("stop", stuck.Name).fails(1, "no initd in vault-agent")
	s.lastcall("rescue", "--force").fails(3, "skipped 2 pods").printed("give that with --image")
	s.lastcall("rescue", "--dry-run", "--force", "--image=localhost/lastcall:dev").
		printed("would stop istio-proxy", "cloud-sql-proxy is signalled, and killed after its grace, although it may not exit 0")
	if pod := s.exited("stuck", "main"); len(pod.Spec.EphemeralContainers) > 0 {
		t.Error("the dry run changed the pod")
	}

	t.Log("the exit image needs no installation")
	other := unmeshed.newScenario(t)
	other.job("never", pods.Work("main", ""), failingShipper())
	other.jobWith("retried", backoffLimit(2), pods.OnFailure, pods.Work("main", ""), failingShipper())
	other.exited("never", "main")
	other.exited("retried", "main")
	other.lastcall("status").printed("2 stuck pods.", `job/retried never-`, `--image "$IMAGE"`)
	contains(t, other.lastcall("rescue", "--image", "localhost/lastcall:dev").succeeds(),
		"shipper stopped with exit code 0, by the exit image")
	contains(t, other.result("never")+other.result("retried"), "Complete with 1 podsComplete with 1 pods")

	install(t)
	s.lastcall("rescue", "job/busy").fails(3, "not stuck: waiting for container main")
	restricted.lastcall("rescue", "job/shared", "--force").succeeds()
	restricted.succeeds("shared")
	s.lastcall("rescue").fails(3, "skipped 2 pods").printed("it may not exit 0", "the exit image lacks its command")
	if pod := s.exited("sql", "main"); len(pod.Spec.EphemeralContainers) > 0 {
		t.Error("a pod that a rescue fails was not skipped")
	}
	contains(t, s.lastcall("rescue", "--force").succeeds(), "istio-proxy stopped with exit code 0",
		"cloud-sql-proxy stopped with exit code 143")
	s.await("stuck", "to end", pods.Final)
	contains(t, s.log(stuck, "custom"), "stopped cleanly")
	s.ends("sql", corev1.PodFailed, codes{"cloud-sql-proxy": 143})
	s.running("busy")
}

func plugin(t *testing.T) {
	r := injectedIstio
	r.scenario(t, "status", func(s *scenario) {
		s.job("argo", s.work("main", ""), s.work("wait", "-until-released"))
		s.job("retrying", pods.OnFailure, s.work("main", "-exit=1"))
		s.job("bare", pods.Work("main", ""), helper(""), leftAsItIs, pods.Annotate(pods.Unmeshed, "true"))
		s.status("argo", "although main has ended")
		s.event(s.exited("bare", "main"), "CannotReplace")
		s.status("retrying", "will be retried")
		s.lastcall("status", "-o", "wide").printed("waiting for wait, although main has ended",
			"the exit image lacks its command", "MEMORY", "1 stuck pod")
		s.lastcall("status", "-A", "-l", "scenario=argo", "-o", "yaml").printed("reason: WorkloadRunning")
		var report struct{ Items []struct{ Reason string } }
		must(s.T, json.Unmarshal([]byte(s.lastcall("status", "job/bare", "-o", "json").succeeds()), &report))
		if len(report.Items) != 1 || report.Items[0].Reason != "CannotReplace" {
			s.Errorf("got %+v", report)
		}
		s.counted(`lastcall_stops_total{result="CannotReplace",route="replace"}`)
		contains(s.T, run(s.T, "kubectl", "get", "--raw", metricsPath), "lastcall_pods_overdue",
			"lastcall_certificate_expiry_timestamp_seconds")
		contains(s.T, run(s.T, cluster.Program("kubectl-lastcall"), "__complete", "stop", "-n", s.namespace, "job/a"), "job/argo")

		watch := s.plugin("status", "job/argo", "--watch")
		output, err := watch.StdoutPipe()
		must(s.T, err)
		must(s.T, watch.Start())
		defer cluster.Kill(watch)
		for lines := bufio.NewScanner(output); !strings.Contains(lines.Text(), "finished"); {
			if !lines.Scan() {
				s.Fatal("the watch ended")
			}
			if strings.Contains(lines.Text(), "waiting for wait") {
				s.release("argo")
			}
		}
	})

	r.scenario(t, "stop", func(s *scenario) {
		s.job("kept", s.work("main", "-exit=3"), s.threeSidecars, pods.Annotate(names.KeepOnFailure, "yes"))
		s.job("busy", s.work("main", "-until-released"))
		s.exited("kept", "main")
		contains(s.T, s.lastcall("stop", "job/kept").succeeds(), "istio-proxy stopped with exit code 3, which is the workload's")
		contains(s.T, s.log(s.failsWith("kept", 3, "custom", "vault-agent"), "custom"), "stopped cleanly")

		busy := s.running("busy")
		s.lastcall("stop", busy.Name).fails(3, "--force")
		s.lastcall("stop", busy.Name, "--force").succeeds()
		s.ends("busy", corev1.PodFailed, codes{"main": pods.LostProxy})
	})

	unmeshed.scenario(t, "inject", func(s *scenario) {
		job := pods.Job(s.spec("job", pods.Work("main", ""), pods.With(pods.Standin("agent", "agent")),
			pods.Annotate(names.Sidecars, "agent")))
		job.TypeMeta = metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}
		manifest, err := yaml.Marshal(job)
		must(s.T, err)
		file := filepath.Join(s.TempDir(), "job.yaml")
		must(s.T, os.WriteFile(file, manifest, 0o600))
		s.lastcall("inject", "-f", file, "--kubeconfig", os.DevNull).printed("lastcall-install", "no public key")

		injected := s.lastcall("inject", "-f", file, "--from-cluster").succeeds()
		_, err = cluster.Run([]byte(injected), "kubectl", "-n", s.namespace, "apply", "-f", "-")
		must(s.T, err)
		must(s.T, yaml.Unmarshal([]byte(injected), job))
		offline, online := job.Spec.Template.Spec.Containers[1].Command, s.succeeds("job").Spec.Containers[1].Command
		if fmt.Sprint(offline) != fmt.Sprint(online) {
			s.Errorf("the webhook changed %q to %q", offline, online)
		}
	})

	unmeshed.scenario(t, "inject makes a Job that completes with no Lastcall", func(s *scenario) {
		needsNative(s.T)
		run(s.T, "kubectl", "label", "namespace", s.namespace, names.Enabled+"=false")
		job := pods.Job(s.spec("job", pods.Work("main", ""), failingShipper(), pods.Annotate(names.Method, "native")))
		job.TypeMeta = metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}
		manifest, err := yaml.Marshal(job)
		must(s.T, err)
		clean, err := cluster.Run(manifest, cluster.Program("kubectl-lastcall"), "inject", "-f", "-", "--native-sidecars")
		must(s.T, err)
		_, err = cluster.Run([]byte(clean), "kubectl", "-n", s.namespace, "apply", "-f", "-")
		must(s.T, err)
		if pod := s.succeeds("job"); strings.Contains(fmt.Sprint(pod.Annotations, pod.Spec), "lastcall") {
			s.Errorf("a trace is left: %v", pod)
		}
	})

	unmeshed.scenario(t, "each failure is one line", commonFailures)
	diagnoses(t)
	manualStops(t)
}

func checkFindsFaults(t *testing.T) {
	s := unmeshed.newScenario(t)
	contains(t, s.lastcall("check").succeeds(), "2 of 2 ready", "got initd", "zzz-standin-twice runs again after our last pass")
	// The test node has the image, and no registry.
	s.lastcall("check", "--pull").fails(3, "1 check failed").printed("FAIL  image pull", "a node that lacks it could not pull it")
	eventually(t, func() error { return has("["+s.kubectl("get", "pods", "-o", "name")+"]", "[]") })
	checkFindsEachNamespace(s)

	must(t, kube.Scale(t.Context(), 0))
	run(t, "kubectl", "delete", "clusterrolebinding", "lastcall")
	run(t, "kubectl", "patch", "mutatingwebhookconfiguration", "zz-lastcall", "--type=json", "-p",
		`[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"},
		{"op": "replace", "path": "/webhooks/0/reinvocationPolicy", "value": "Never"}]`)
	run(t, "kubectl", "-n", "lastcall", "set", "image", "deployment/controlplane", "controlplane=localhost/absent:dev")
	s.lastcall("check", "--pull").fails(3, "checks failed").printed("FAIL  image pull", "FAIL  replicas", "FAIL  rbac",
		"FAIL  certificate", "FAIL  webhook order", "FAIL  injection", "fix: ")

	t.Log("with no wait for the rollout")
	manifests, err := kube.Render()
	must(t, err)
	must(t, kube.Apply(t.Context(), manifests))
	s.lastcall("check", "-o", "json").succeeds()
}

func checkFindsEachNamespace(idle *scenario) {
	busy, optedOut := unmeshed.newScenario(idle.T), unmeshed.newScenario(idle.T)
	busy.suspendedCronJob("job", pods.Work("main", ""))
	optedOut.job("job", pods.Work("main", ""))
	run(idle.T, "kubectl", "label", "namespace", optedOut.namespace, names.Enabled+"=false")
	said := idle.lastcall("check", "-A", "--pull").fails(3, "1 check failed").stdout
	contains(idle.T, said, "FAIL  image pull        "+busy.namespace, "1 namespace with Jobs")
	if strings.Contains("\n"+said, "\nok ") || strings.Contains(said, idle.namespace) || strings.Contains(said, optedOut.namespace) {
		idle.Error("it prints more than the problems of namespaces that have Jobs in scope")
	}

	check := idle.plugin("check", "-A")
	terminal, err := pty.Start(check)
	must(idle.T, err)
	defer terminal.Close()
	shown, _ := io.ReadAll(terminal) // which ends in an error once the plugin has exited
	must(idle.T, check.Wait())
	contains(idle.T, string(shown), "\r\x1b[K2 of ", "1 namespace with Jobs")
}

func commonFailures(s *scenario) {
	s.pod("pod", pods.Work("main", ""), pods.With(pods.Standin("agent", "agent")), pods.Annotate(names.Sidecars, "agent"),
		pods.Annotate(names.Linger, "1h"))
	s.exited("pod", "main")
	image, wrapped := kube.Archive(pods.Istio.Image()), filepath.Join(s.TempDir(), "wrapped.tar")
	for _, command := range [][]string{
		{"status"}, {"stop", "pod"}, {"rescue"}, {"check"}, {"keys"}, {"inject", "-f", "-", "--from-cluster"},
		{"wrap-image", image, wrapped},
	} {
		s.lastcall(append(command, "--kubeconfig", os.DevNull)...).fails(1, "no cluster is configured")
		s.lastcall(append(command, "--server", "https://127.0.0.1:1")...).fails(1, "cannot reach the cluster at 127.0.0.1:1")
		s.lastcall(append(command, "--as", "nobody")...).fails(1, "forbidden")
		s.lastcall(append(command, "--context", "missing")...).fails(1, `"missing" does not exist`)
		s.lastcall(append(command, "--bogus")...).fails(2, "unknown flag: --bogus")
	}
	for _, command := range []string{"status", "stop", "rescue"} {
		s.lastcall(command, "missing").fails(1, `pods "missing" not found`)
		s.lastcall(command, "job/missing").fails(1, `"missing" not found`)
	}
	s.lastcall("inject", "-f", "missing.yaml").fails(1, "missing.yaml: no such file")
	s.lastcall("wrap-image", "missing.tar", wrapped).fails(1, "missing.tar: no such file")

	s.kubectl("create", "role", "read", "--verb=get,list", "--resource=pods")
	s.kubectl("create", "rolebinding", "read", "--role=read", "--user=reader")
	s.lastcall("status", "--as", "reader").printed("lingering", "may differ from the controller's")
	for _, command := range []string{"stop", "rescue"} {
		s.lastcall(command, "pod", "--as", "reader", "--force").fails(1, "stopped nothing").
			printed("Deployment lastcall/controlplane", "lastcall-profiles", "namespace "+s.namespace, "lastcall-reader")
	}

	s.Log("with the shipped roles")
	run(s.T, "kubectl", "apply", "-f", cluster.Path("deploy/reader-role.yaml"))
	run(s.T, "kubectl", "-n", "lastcall", "create", "rolebinding", s.namespace, "--role=lastcall-reader", "--user=tenant")
	s.kubectl("create", "rolebinding", "lastcall", "--clusterrole=lastcall-reader", "--user=tenant")
	eventually(s.T, func() error {
		return has(s.lastcall("rescue", "pod", "--as", "tenant").stderr, "is not stuck: lingering")
	})
	s.lastcall("stop", "pod", "--as", "tenant").fails(1, "pods/portforward")
}
