//go:build e2e

package e2e

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// neighbours are the shapes of other people's software.
func neighbours(t *testing.T) {
	injectedLinkerd.scenario(t, "a k6-shaped run", k6)

	injectedIstio.scenario(t, "a Helm hook lets helm install --wait return", func(s *scenario) {
		hook := pods.Job(s.spec("migrate", s.work("main", "")))
		hook.TypeMeta = metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}
		hook.Annotations = map[string]string{"helm.sh/hook": "pre-install"}
		manifest, err := yaml.Marshal(hook)
		must(s.T, err)
		chart := s.TempDir()
		must(s.T, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
		must(s.T, os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: app, version: 1.0.0}"), 0o600))
		must(s.T, os.WriteFile(filepath.Join(chart, "templates", "hook.yaml"), manifest, 0o600))
		contains(s.T, run(s.T, "helm", "install", "app", chart, "-n", s.namespace, "--wait", "--timeout", "3m"), "STATUS: deployed")
		s.succeeds("migrate")
	})

	unmeshed.scenario(t, "a real haproxy", func(s *scenario) {
		must(s.T, kube.LoadHAProxy(`
defaults
  mode http
  timeout connect 5s
  timeout client 5s
  timeout server 5s
frontend outbound
  bind :::8080 v4v6
  default_backend itself
backend itself
  server one 127.0.0.1:8081
frontend origin
  bind 127.0.0.1:8081
  http-request return status 200
`))
		haproxy := corev1.Container{
			Name: "haproxy", Image: pods.HAProxyImage, SecurityContext: pods.Restricted(99),
			ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(8080)}}},
		}
		s.job("job", pods.Work("main", "-call=http://127.0.0.1:8080/"), pods.With(haproxy),
			pods.Annotate(names.Sidecars, "haproxy"), pods.Annotate(names.HoldWorkload, "true"),
			pods.Annotate(names.CommandPrefix+"haproxy", "/bin/haproxy -W -db -f /haproxy.cfg"))
		contains(s.T, s.log(s.succeeds("job"), "haproxy"), "stopping the sidecar", "All workers exited")
	})
}

func k6(s *scenario) {
	const inspection = `{"vus":2,"totalDuration":"10s"}`
	daprd := corev1.Container{
		Name: "daprd", Image: pods.Image, Args: []string{"/daprd", "-proxy=" + s.mesh.Admin()}, SecurityContext: pods.Restricted(65532),
	}
	// The label of Dapr's injector makes the entrypoint certain, so this pod gets initd on every version.
	// The wrapper is on, because it is the one thing that could add a line to this log.
	s.job("initializer", s.work("k6", "-print="+inspection), pods.With(daprd), pods.Label("dapr.io/sidecar-injected", "true"),
		pods.Annotate(names.WrapWorkload, "true"), pods.Annotate(names.HoldWorkload, "true"))
	s.job("runner-1", s.work("k6", "-serve-once=:6565"), runnerReady)
	s.job("runner-2", s.work("k6", "-serve-once=:6565"), runnerReady)
	s.job("opted-out", s.work("k6", "-await-proxy"), pods.Annotate(names.Enabled, "False"))

	initializer := s.succeeds("initializer")
	if log := s.log(initializer, "k6"); log != inspection {
		s.Errorf("the initializer's log is %q", log)
	}
	contains(s.T, s.log(initializer, "daprd"), "stopped cleanly")

	var runners []string
	for _, name := range []string{"runner-1", "runner-2"} {
		runner := s.await(name, "to be ready", func(pod *corev1.Pod) bool { return pods.Status(pod, "k6").Ready })
		runners = append(runners, "http://"+net.JoinHostPort(runner.Status.PodIP, "6565"))
	}
	s.job("starter", pods.Work("curl", "-call="+strings.Join(runners, ",")), pods.Proxy("-ready-after=2s"))
	for _, name := range []string{"starter", "runner-1", "runner-2"} {
		s.succeeds(name)
	}

	optedOut := s.exited("opted-out", "k6")
	s.stillRuns(optedOut, s.mesh.Proxy())
	s.untouched(optedOut)
}

func runnerReady(pod *corev1.Pod) {
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{
		Exec: &corev1.ExecAction{Command: []string{"/standin", "work", "-call=http://127.0.0.1:6565/ready"}},
	}}
}
