//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// inherits annotates the namespace, and returns once the webhook treats pods as if they had that annotation.
func (s *scenario) inherits(key, value string, options ...pods.Option) {
	s.Helper()
	run(s.T, "kubectl", "annotate", "namespace", s.namespace, key+"="+value)
	want := s.admitted(append(slices.Clone(options), pods.Annotate(key, value))...).Annotations[names.Injected]
	eventually(s.T, func() error { return has(s.admitted(options...).Annotations[names.Injected], want) })
}

func serveRegistry(t *testing.T, private bool) *cluster.Registry {
	needsOurNode(t)
	registry := cluster.NewRegistry(private)
	t.Cleanup(registry.Close)
	return registry
}

// alwaysPulled has a sidecar take the shipper's image from a registry, each time that it starts.
func alwaysPulled(t *testing.T) func(*corev1.Container) {
	registry := serveRegistry(t, false)
	must(t, registry.Push(kube.Archive(pods.ShipperImage), pods.ShipperImage))
	return func(c *corev1.Container) {
		c.Image, c.ImagePullPolicy = registry.NameOf(pods.ShipperImage), corev1.PullAlways
	}
}

func TestAPrivateImage(t *testing.T) {
	host := pushPrivately(t)
	install(t, "image.repository="+host+"/lastcall", "image.tag=dev", "image.pullPolicy=Always", "imagePullSecrets={pull}")

	unmeshed.scenario(t, "a pod that lacks its Secret runs without it", func(s *scenario) {
		s.workRuns("pod", "NoPullSecret")
		contains(s.T, s.lastcall("check").succeeds(), "needs the pull Secret")
	})
	unmeshed.scenario(t, "a pod that names the Secret gets initd", func(s *scenario) {
		must(s.T, cluster.AddPullSecret(s.namespace, host))
		s.wasCalled(s.unharmed("pod", pods.Work("main", ""), helper(""), namesPullSecret), "helper")
	})
}

func namesPullSecret(pod *corev1.Pod) {
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "pull"}}
}

// pushPrivately puts our images in a registry that only our own namespace can pull from.
func pushPrivately(t *testing.T) (host string) {
	install(t) // for the namespace
	registry := serveRegistry(t, true)
	must(t, registry.Push(cluster.Path("dist/lastcall.tar"), "localhost/lastcall:dev", exitImage))
	must(t, cluster.AddPullSecret("lastcall", registry.Host))
	t.Cleanup(func() { _, _ = cluster.Run(nil, "kubectl", "-n", "lastcall", "delete", "secret", "pull") })
	return registry.Host
}

// One installation has every value that a cluster with rules of its own may need.
func TestAClusterWithRulesOfItsOwn(t *testing.T) {
	host := pushPrivately(t)
	install(t, "optIn=true", "replicas=1", "webhook.hostNetwork=true", "webhook.port=10261", "healthPort=10262",
		"image.repository="+host+"/lastcall", "image.tag=dev", "image.pullPolicy=Always", "imagePullSecrets={pull}",
		"webhook.imagePullSecrets={pull}",
		`--set-json=defaults={"wrap-workload": true, "lastcall.dev/grace": 7, "command.helper": "/standin agent -- $(LITERAL)"}`)
	optIn := func(s *scenario) {
		run(s.T, "kubectl", "label", "namespace", s.namespace, names.Enabled+"=true")
		must(s.T, kube.AwaitInjection(s.Context(), s.namespace))
	}

	unmeshed.scenario(t, "a namespace opts in by its label, and gets the chart's defaults", func(s *scenario) {
		must(s.T, cluster.AddPullSecret(s.namespace, host))
		options := []pods.Option{pods.Work("main", "-for=1s"), helper("", func(c *corev1.Container) { c.Command = nil })}
		s.untouched(s.admitted(options...))
		optIn(s)
		s.job("job", options...)
		contains(s.T, s.log(s.succeeds("job"), "helper"), "tombstones", `"grace":"7s"`, `["$(LITERAL)"]`)
		contains(s.T, s.lastcall("check", "--pull").succeeds(), "can run "+host+"/lastcall:dev")
	})

	unmeshed.scenario(t, "a namespace that cannot pull our image is told why, and its next pod runs", func(s *scenario) {
		optIn(s)
		pod := s.pod("pod", pods.Work("main", ""), helper(""))
		contains(s.T, s.event(pod, "CannotPullInitd").Message, host+"/lastcall:dev", "webhook.imagePullSecrets")
		s.lastcall("check", "--pull").fails(3, "failed").printed("FAIL  image pull", "cannot pull "+host)
		s.workRuns("next", "PullFails")

		must(s.T, cluster.AddPullSecret(s.namespace, host))
		s.succeeds("pod")
		eventually(s.T, func() error {
			return has(s.admitted(pods.Work("main", ""), helper("")).Annotations[names.Injected], "initd")
		})
	})

	unmeshed.scenario(t, "a pod that lacks our pull Secret keeps its sidecar until it has it", func(s *scenario) {
		optIn(s)
		s.jobWith("job", backoffLimit(1), pods.Work("main", ""), leftAsItIs, failingShipper(alwaysPulled(s.T)), namesPullSecret)
		s.isLeft("job", "shipper", "CannotReplace", "cannot pull "+host)
		must(s.T, cluster.AddPullSecret(s.namespace, host))
		contains(s.T, s.result("job"), "Complete with 1 pods")
	})

	unmeshed.scenario(t, "an annotation on the Job itself gets a warning", func(s *scenario) {
		optIn(s)
		s.isWarnedOfAnAnnotationOnTheJob()
	})
}

func (s *scenario) isWarnedOfAnAnnotationOnTheJob() {
	job := pods.Job(s.spec("job", pods.Work("main", "")))
	job.Annotations = map[string]string{names.Sidecars: "db"}
	eventually(s.T, func() error { // the API server gives that webhook only a second
		return has(warningsOf(s, kube.BatchV1().RESTClient().Post().Resource("jobs").Body(job)), "move it to the pod template")
	})
}

func warningsOf(s *scenario, request *rest.Request) string {
	result := request.Namespace(s.namespace).Param("dryRun", "All").Do(s.Context())
	return fmt.Sprint(result.Warnings(), result.Error())
}
