//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/proto/names"
)

// inherits annotates the namespace, and returns once the webhook treats pods as if they had that annotation.
func (s *scenario) inherits(key, value string, options ...pods.Option) {
	s.Helper()
	run(s.T, "kubectl", "annotate", "namespace", s.namespace, key+"="+value)
	want := s.admitted(append(slices.Clone(options), pods.Annotate(key, value))...).Annotations[names.Injected]
	eventually(s.T, func() error { return has(s.admitted(options...).Annotations[names.Injected], want) })
}

// serveRegistry listens on the node's loopback. The password may be empty.
func serveRegistry(t *testing.T, password string) (host string) {
	needsOurNode(t)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://")
}

// privateRegistry serves images of an archive to those who have the password.
func privateRegistry(t *testing.T, archive string, inArchive ...string) (host string) {
	host = serveRegistry(t, "secret")
	for _, one := range inArchive {
		local, err := name.NewTag(one)
		must(t, err)
		image, err := tarball.ImageFromPath(archive, &local)
		must(t, err)
		tag, err := name.NewTag(host + strings.TrimPrefix(one, "localhost"))
		must(t, err)
		must(t, remote.Write(tag, image, remote.WithAuth(&authn.Basic{Username: "test", Password: "secret"})))
	}
	return host
}

func addPullSecret(t *testing.T, namespace, host string) {
	t.Helper()
	run(t, "kubectl", "-n", namespace, "create", "secret", "docker-registry", "pull",
		"--docker-server="+host, "--docker-username=test", "--docker-password=secret")
}

// One installation has every value that a cluster with rules of its own may need.
func TestAClusterWithRulesOfItsOwn(t *testing.T) {
	install(t) // for the namespace
	host := privateRegistry(t, cluster.Path("dist/lastcall.tar"), "localhost/lastcall:dev", exitImage)
	addPullSecret(t, "lastcall", host)
	t.Cleanup(func() { _, _ = cluster.Run(nil, "kubectl", "-n", "lastcall", "delete", "secret", "pull") })
	install(t, "optIn=true", "replicas=1", "webhook.hostNetwork=true", "webhook.port=10261", "healthPort=10262",
		"image.repository="+host+"/lastcall", "image.tag=dev", "image.pullPolicy=Always", "imagePullSecrets={pull}",
		"webhook.imagePullSecrets={pull}",
		`--set-json=defaults={"wrap-workload": true, "lastcall.dev/grace": 7, "command.helper": "/standin agent -- $(LITERAL)"}`)
	optIn := func(s *scenario) {
		run(s.T, "kubectl", "label", "namespace", s.namespace, names.Enabled+"=true")
		must(s.T, kube.AwaitInjection(s.Context(), s.namespace))
	}

	unmeshed.scenario(t, "a namespace opts in by its label, and gets the chart's defaults", func(s *scenario) {
		addPullSecret(s.T, s.namespace, host)
		options := []pods.Option{pods.Work("main", "-for=1s"), helper("", func(c *corev1.Container) { c.Command = nil })}
		s.untouched(s.admitted(options...))
		optIn(s)
		s.job("job", options...)
		contains(s.T, s.log(s.succeeds("job"), "helper"), "tombstones", `"grace":"7s"`, `["$(LITERAL)"]`)
		contains(s.T, s.lastcall("check", "--pull").succeeds(), "can run "+host+"/lastcall:dev")
	})

	unmeshed.scenario(t, "a namespace that cannot pull our image is told why", func(s *scenario) {
		optIn(s)
		pod := s.pod("pod", pods.Work("main", ""), helper(""))
		contains(s.T, s.event(pod, "CannotPullInitd").Message, host+"/lastcall:dev", "webhook.imagePullSecrets")
		s.lastcall("check", "--pull").fails(3, "failed").printed("FAIL  image pull", "cannot pull "+host)
	})

	unmeshed.scenario(t, "a pod that lacks our pull Secret keeps its sidecar", func(s *scenario) {
		optIn(s)
		s.job("job", pods.Work("main", ""), failingShipper(), pods.Annotate(names.Method, "replace"))
		contains(s.T, s.event(s.exited("job", "main"), "CannotReplace").Message, "lacks the pull Secret pull")
		s.undisturbed("job", "shipper")
	})

	unmeshed.scenario(t, "an annotation on the Job itself gets a warning", func(s *scenario) {
		optIn(s)
		job := pods.Job(s.spec("job", pods.Work("main", "")))
		job.Annotations = map[string]string{names.Sidecars: "db"}
		eventually(s.T, func() error { // the API server gives that webhook only a second
			return has(warningsOf(s, kube.BatchV1().RESTClient().Post().Resource("jobs").Body(job)), "move it to the pod template")
		})
	})
}

func warningsOf(s *scenario, request *rest.Request) string {
	result := request.Namespace(s.namespace).Param("dryRun", "All").Do(s.Context())
	return fmt.Sprint(result.Warnings(), result.Error())
}
