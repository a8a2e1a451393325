//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// roles are about containers that only look like sidecars.
func roles(t *testing.T) {
	unmeshed.scenario(t, "work that runs from a sidecar's image is not stopped", func(s *scenario) {
		pod := s.unharmed("pod", pods.Work("main-notify", ""),
			shell("main-dump", "sleep 8; echo dumped", func(c *corev1.Container) { c.Image = pods.CloudSQLImage }))
		contains(s.T, s.log(pod, "main-dump"), "dumped")
	})

	unmeshed.scenario(t, "that image's own program is", func(s *scenario) {
		proxy := corev1.Container{Name: "db", Image: pods.CloudSQLImage, Command: []string{"/cloud_sql_proxy", "-exit=143"}}
		s.wasCalled(s.unharmed("pod", pods.Work("main", "-for=1s"), pods.With(proxy)), "db")
	})

	for name, option := range map[string]pods.Option{
		"with no annotation":        func(*corev1.Pod) {},
		"under the workload's name": pods.Annotate(names.Workload, "main"),
	} {
		unmeshed.eachMethod(t, "Airflow reads its result, and ends that container itself, "+name, func(s *scenario) {
			const xcom = "airflow-xcom-sidecar"
			s.podAndTwin("pod", pods.Work("main", ""), option, pods.With(pods.Standin("cloud-sql-proxy", "agent")),
				shell(xcom, `trap "exit 0" INT; while true; do sleep 1; done`))
			s.exited(twinOf("pod"), "main")
			s.exited("pod", "main")
			if !s.native {
				s.exited("pod", "cloud-sql-proxy")
			}
			if said := s.lastcall("status", "pod").succeeds(); strings.Contains(said, names.Sidecars) {
				s.Error("status suggests stopping it")
			}
			for _, pod := range []string{"pod", twinOf("pod")} {
				contains(s.T, s.kubectl("exec", pod, "-c", xcom, "--", "sh", "-c", "echo result"), "result")
				s.kubectl("exec", pod, "-c", xcom, "--", "sh", "-c", "kill -2 1")
			}
			s.noWorseThanTwin("pod")
		})
	}
}

// oddRecord is a pod that anybody may create, and that no injection could have made.
func oddRecord(t *testing.T) {
	s := unmeshed.newScenario(t)
	odd := corev1.Container{Name: "odd", Image: pods.Image, Args: []string{"/.lastcall/bin/initd"}}
	s.podAndTwin("pod", pods.Work("main", ""), pods.With(odd), pods.Annotate(names.Injected, "{}"))
	s.ends("pod", corev1.PodFailed, codes{"odd": 128})
	s.job("later", pods.Work("main", ""), helper(""))
	s.succeeds("later")
	replicas, err := kube.Replicas(t.Context())
	must(t, err)
	for _, replica := range replicas {
		if restarts := pods.Status(&replica, "controlplane").RestartCount; restarts > 0 {
			t.Fatalf("%s has restarted %d times", replica.Name, restarts)
		}
	}
	if panics := sumOverReplicas(t, "lastcall_panics_total"); panics > 0 {
		t.Errorf("the replicas have panicked %d times", panics)
	}
}
