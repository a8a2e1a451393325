//go:build e2e

package e2e

import (
	"bytes"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

func TestUpgrade(t *testing.T) {
	for _, release := range cluster.Releases() {
		t.Run("from "+string(release), func(t *testing.T) { upgradeFrom(t, release) })
	}
}

func upgradeFrom(t *testing.T, release cluster.Release) {
	const image = "localhost/lastcall:dev"
	oldCLI := release.Path("bin/kubectl-lastcall")

	t.Log("the release is installed, and makes a key of its own")
	must(t, kube.Uninstall(t.Context()))
	run(t, "kubectl", "-n", "lastcall", "delete", "secret", "lastcall-keys", "--ignore-not-found")
	manifests, err := os.ReadFile(release.Path("deploy/install.yaml"))
	must(t, err)
	must(t, kube.InstallRelease(t.Context(), release, bytes.ReplaceAll(manifests, []byte(image), []byte(release.Image()))))
	key := signingKeys(t)

	s := injectedIstio.newScenario(t)
	waiting, fast := s.work("main", "-until-released"), pods.Annotate(names.WrapWorkload, "true")
	swapped := []pods.Option{
		s.work("main", "-await-proxy -until-released"), pods.Proxy("-permissive"), pods.Istio.InjectSwapped,
		func(pod *corev1.Pod) { pod.Spec.Containers[1].Image = release.SwappedImage() },
	}
	s.job("injected", waiting, s.threeSidecars)
	s.job("firewalled", waiting, pods.Firewall("REJECT"))
	s.job("fast", waiting, fast)
	s.job("swapped", swapped...)
	oldManifest := s.manifest(oldCLI, s.work("main", "-await-proxy"), pods.Istio.Inject, fast)
	jobs := []string{"injected", "firewalled", "fast", "swapped"}
	replacing := s.isBeingReplacedBy(release)
	for _, name := range jobs {
		s.running(name)
	}
	oldPod := s.admitted(s.work("main", "-await-proxy"), s.threeSidecars)
	got := s.running("injected").Spec.InitContainers[0].Image
	if got != release.Image() || oldManifest.Spec.InitContainers[0].Image != release.Image() {
		t.Fatalf("the release injected %s", got)
	}

	t.Log("the upgrade")
	stop := s.admitWithoutPause()
	must(t, kube.Upgrade(t.Context()))
	stop()
	if release == cluster.Releases()[0] { // the step that docs/upgrade.md gives for it
		run(t, "kubectl", "patch", "mutatingwebhookconfiguration", "zz-lastcall",
			"-p", `{"webhooks": [{"name": "warn.lastcall.dev", "matchConditions": null}]}`)
	}
	s.isWarnedOfAnAnnotationOnTheJob()
	s.job("swapped-later", swapped...)
	s.podAndTwin("old-manifest", copyOf(oldManifest))
	s.podAndTwin("old-copy", copyOf(oldPod))
	s.job("beside", append(slices.Clone(swapped), helper("-drain=1s -proxy="+s.mesh.Admin()))...)
	s.running("swapped-later")
	s.running("beside")
	s.kubectl("annotate", "pods", "--all", "release=now")

	if replacing {
		s.kubectl("exec", "job/replaced", "-c", "shipper", "--", "sh", "-c", ": >/dev/shm/go")
		contains(t, s.event(s.succeeds("replaced"), "WorkloadEnded").Message, "exit image")
	}
	for name, route := range map[string]string{
		"injected": "Kill from", "firewalled": "token in lastcall.dev/stop", "fast": "tombstones", "swapped": "Kill from",
		"swapped-later": "Kill from", "beside": "Kill from",
	} {
		contains(t, s.log(s.succeeds(name), "istio-proxy"), route)
	}
	for _, name := range []string{"old-manifest", "old-copy"} {
		if got := s.noWorseThanTwin(name).Spec.InitContainers[0].Image; got != image {
			t.Errorf("%s has new flags, and the initd of %s", name, got)
		}
		s.succeeds(name)
	}
	contains(t, s.log(s.succeeds("beside"), "helper"), "Kill from", "stopped cleanly")
	if signingKeys(t) != key {
		t.Error("the upgrade changed the key")
	}

	t.Log("the release's initd in a swapped helper, under today's in the proxy of a pod that is deleted")
	s.job("job", s.work("main", checkpoints), terminationGrace(3600), helper("", func(c *corev1.Container) {
		c.Image = release.SwappedImage()
		c.Command = []string{"/initd", "--quit-url=", "--", "/standin", "agent", "-drain=6s", "-proxy=" + s.mesh.Admin()}
	}))
	s.cutShortBy(deletion)

	t.Log("today's chart, with the release's values and profiles")
	text, err := os.ReadFile(release.Path("deploy/examples/profiles.yaml"))
	must(t, err)
	profiles, err := yaml.YAMLToJSON(text)
	must(t, err)
	rendered := run(t, "helm", "template", "lastcall", cluster.Path("deploy/chart"), "--namespace", "lastcall", "--kube-version", "1.25.0",
		"--values", release.Path("deploy/chart/values.yaml"), "--set-json", "profiles="+string(profiles))
	_, err = cluster.Run([]byte(rendered), "kubectl", "apply", "-f", "-")
	must(t, err)
	must(t, kube.AwaitLastcall(t.Context(), true))
	must(t, kube.Scale(t.Context(), 2))
	s.job("shipper", s.work("main", "-for=1s"), pods.With(shipper("log-shipper", "")))
	if kube.Minor >= 32 {
		contains(t, s.log(s.succeeds("shipper"), "log-shipper"), "stopped cleanly")
	} else { // the profile knows it by name alone, so it gets no initd
		s.isLeft("shipper", "log-shipper", "NoInitd", "nobody has asked")
	}
}

// isBeingReplacedBy reports false for a release with no exit image. Otherwise it leaves a sidecar that the release
// has given that image, and that does not stop until /dev/shm/go exists.
func (s *scenario) isBeingReplacedBy(release cluster.Release) bool {
	if _, err := os.Stat(release.Path("exit")); err != nil {
		return false
	}
	slow := script(`trap 'until [ -e /dev/shm/go ]; do sleep 0.2; done; sleep 1; exit 143' TERM` + upUntilStopped)
	s.job("replaced", shell("main", onceHelperIsUp), failingShipper(slow), leftAsItIs, outsideTheMesh, terminationGrace(3600))
	s.event(s.exited("replaced", "main"), "ImageReplaced")
	return true
}
