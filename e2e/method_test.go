//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// shipper returns a sidecar whose entrypoint only its image knows.
func shipper(name, flags string) corev1.Container {
	return corev1.Container{Name: name, Image: pods.ShipperImage, Args: strings.Fields(flags), SecurityContext: pods.Restricted(1000)}
}

func unknownEntrypoints(t *testing.T) {
	for _, r := range []route{injectedIstio, injectedLinkerd, {mesh: pods.Istio, order: cluster.MeshLast}} {
		r.scenario(t, fmt.Sprint("a shipper starts after its proxy and stops before it, ", r.mesh, " ", r.order), func(s *scenario) {
			needsNative(s.T)
			admin := s.mesh.Admin()
			s.job("job", s.work("main", "-for=1s"), pods.With(shipper("shipper", "-drain=2s -needs="+admin+" -proxy="+admin)),
				pods.Annotate(names.Sidecars, "shipper"), pods.Proxy("-ready-after=2s"))
			pod := s.succeeds("job")
			contains(s.T, s.log(pod, "shipper"), "stopped cleanly")
			native := nativeSidecars(pod)
			if !slices.Equal(native, []string{s.mesh.Proxy(), "shipper"}) || pods.Status(pod, "shipper").RestartCount > 0 {
				s.Errorf("%q are native, and the shipper is %v", native, pods.Status(pod, "shipper"))
			}
		})
	}

	unmeshed.scenario(t, "a container that only has a profile's name is made native, and the tools say so", func(s *scenario) {
		needsNative(s.T)
		const why = `method native, because the entrypoint of "cloud-sql-proxy" is not certain`
		s.job("job", pods.Work("main", "-until-released"), pods.With(shipper("cloud-sql-proxy", "-exit=143")))
		contains(s.T, s.event(s.running("job"), "MethodChosen").Message, why)
		s.lastcall("status", "job/job").printed("NativeSidecars", "cloud-sql-proxy", why)
		s.lastcall("status", "-o", "json").printed(`"name": "native"`, `"reason": "EntrypointUncertain"`)
		s.counted(`lastcall_webhook_methods_total{method="native",reason="EntrypointUncertain"}`)
		s.release("job")
		contains(s.T, s.log(s.succeeds("job"), "cloud-sql-proxy"), "stopped cleanly")
	})

	unmeshed.scenario(t, "where it cannot be, it is left as it is, and ends in its turn on request", func(s *scenario) {
		s.job("job", pods.Work("main", "-for=1s"), pods.With(shipper("cloud-sql-proxy", "-exit=143")), pods.With(pods.Istio.Idle("")),
			pods.Istio.Mark, pods.Annotate(names.KeepOnFailure, "true"))
		pod := s.exited("job", "main")
		contains(s.T, s.event(pod, "NotWrapped").Message, "cannot wrap cloud-sql-proxy")
		s.isLeft("job", "cloud-sql-proxy", "NoInitd", "nobody has asked")
		s.kubectl("annotate", "pod", pod.Name, names.Method+"=replace")
		s.event(s.succeeds("job"), "ImageReplaced")
		s.counted(`lastcall_stops_total{result="NoInitd",route="grpc"}`)
		s.wasCalled(pod, "istio-proxy")
	})

	unmeshed.scenario(t, "a sidecar that the Job's podFailurePolicy would see is not made native", func(s *scenario) {
		needs(s.T, 26, "podFailurePolicy")
		ignores143 := onExitCodes(batchv1.PodFailurePolicyActionIgnore, "In", 137, 143)
		s.jobWith("job", ignores143, pods.Work("main", "-exit=1"), failingShipper())
		s.isLeft("job", "shipper", "NoInitd", "the podFailurePolicy of its Job could match")
		s.kubectl("annotate", "namespace", s.namespace, names.Method+"=replace")
		contains(s.T, s.result("job"), "Failed with 2 pods")
		if kube.Minor >= 32 {
			s.jobWith("asked", ignores143, pods.Work("main", "-for=1h"), failingShipper(), pods.Annotate(names.Method, "native"))
			contains(s.T, s.event(s.running("asked"), "NativeExitCode").Message, "containerName")
		}
	})

	unmeshed.scenario(t, "under the method initd, a wrong guess names the profile and the fix", func(s *scenario) {
		s.job("job", pods.Work("main", "-for=1s"), pods.With(shipper("cloud-sql-proxy", "")), onlyInitd)
		pod := s.succeeds("job")
		contains(s.T, s.event(pod, "EntrypointGuessed").Message, "kubectl lastcall profile "+pods.ShipperImage)
		contains(s.T, s.log(pod, "cloud-sql-proxy"), "guessed this entrypoint from the profile cloud-sql-proxy", "kubectl lastcall profile")
	})

	injectedIstio.scenario(t, "a vault-agent with only args completes", func(s *scenario) {
		vault := shipper("vault-agent", "agent -proxy="+s.mesh.Admin())
		vault.Image = pods.VaultImage
		s.job("job", s.work("main", "-for=1s"), pods.With(vault))
		contains(s.T, s.log(s.succeeds("job"), "vault-agent"), "Kill from", "stopped cleanly")
	})

	injectedIstio.scenario(t, "gcsfuse is left to end by itself, after the proxy", func(s *scenario) {
		proxyIsUp := "/standin work -call=" + s.mesh.Admin() + "/ready"
		s.job("job", s.work("main", "-for=2s"),
			shell("gke-gcsfuse-sidecar", "until "+proxyIsUp+"; do sleep 0.1; done; while "+proxyIsUp+"; do sleep 0.2; done"))
		if fuse := s.succeeds("job").Spec.Containers[1]; fuse.Command[0] != "sh" || fuse.Lifecycle != nil {
			s.Errorf("it was changed: %v", fuse)
		}
	})

	unmeshed.natively(t, "Dapr's startup probe does not wait for the application", func(s *scenario) {
		daprd := corev1.Container{Name: "daprd", Image: pods.Image, Args: []string{"/daprd", "-start-after=2s"}}
		daprd.ReadinessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "exit 1"}}},
		}
		daprd.LivenessProbe = tcpProbe(3501)
		s.job("job", pods.Work("main", "-call=http://127.0.0.1:3500"), pods.With(daprd), pods.Annotate(names.HoldWorkload, "true"))
		s.succeeds("job")
	})
}

func oldWebhooks(t *testing.T) {
	route{mesh: pods.OldWebhook, order: cluster.MeshLast}.natively(t,
		"a restartPolicy that a later webhook drops is put back", func(s *scenario) {
			s.job("job", pods.Work("main", ""), helper("-listen=:8201", func(c *corev1.Container) { c.ReadinessProbe = tcpProbe(8201) }))
			s.succeeds("job")
			s.lastcall("check").printed("kept its native sidecar")
		})

	route{mesh: pods.OldWebhook, order: cluster.MeshLastTwice}.natively(t, "one that has the last word is found out", func(s *scenario) {
		s.lastcall("check").fails(3, "1 check failed").printed("loses its restartPolicy", "nativeSidecars to false")
		contains(s.T, s.event(s.pod("pod", pods.Work("main", ""), helper("")), "NotWrapped").Message, "removed its restartPolicy")
	})
}

// The new kubelet runs the startup probe again, which a sidecar that is stopping never passes.
func nativeStopAcrossAKubeletRestart(t *testing.T) {
	needsNative(t)
	needsOurNode(t)
	s := injectedIstio.newScenario(t)
	options := []pods.Option{s.work("main", ""), pods.Proxy("-on-term=ignore"), pods.Annotate(names.Method, "native")}
	admitted, err := kube.Admit(t.Context(), s.namespace, s.spec("pod", options...))
	must(t, err)
	proxy := &admitted.Spec.InitContainers[len(admitted.Spec.InitContainers)-1]
	if seconds := proxy.StartupProbe.FailureThreshold * proxy.StartupProbe.PeriodSeconds; seconds > 600 {
		t.Fatalf("the pod would hang for %d s", seconds)
	}

	// The same pod, with a probe that gives up sooner. The webhook leaves it alone, since its sidecar is native already.
	proxy.StartupProbe.FailureThreshold, proxy.StartupProbe.TerminationGracePeriodSeconds = 3, new(int64(1))
	admitted.Spec.TerminationGracePeriodSeconds = new(int64(5))
	delete(admitted.Annotations, names.Injected)
	admitted.ObjectMeta = metav1.ObjectMeta{Name: "pod", Labels: admitted.Labels, Annotations: admitted.Annotations}
	pod, err := kube.CoreV1().Pods(s.namespace).Create(t.Context(), admitted, metav1.CreateOptions{})
	must(t, err)
	must(t, cluster.Eventually(func() error {
		log, _ := kube.CoreV1().Pods(s.namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: proxy.Name}).DoRaw(t.Context())
		return has(string(log), "got SIGTERM")
	}))
	run(t, os.Getenv("E2E_NODE"), "restart", "kubelet")
	s.succeeds("pod")
}
