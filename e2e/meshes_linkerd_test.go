//go:build e2e && meshes

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/meshes"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// Linkerd's own annotations.
const (
	inboundPolicy = "config.linkerd.io/default-inbound-policy"
	skippedPorts  = "config.linkerd.io/skip-inbound-ports"
)

var (
	linkerd *meshes.Linkerd
	noAwait = pods.Annotate(pods.LinkerdAwaitAnnotation, "disabled")
)

// realLinkerd takes the annotations of the namespace.
func realLinkerd(annotations map[string]string) route {
	return route{mesh: pods.Linkerd, real: linkerd.With(annotations)}
}

func TestOnLinkerd(t *testing.T) {
	var err error
	linkerd, err = meshes.InstallLinkerd(t.Context(), kube)
	if errors.Is(err, meshes.ErrNoLinkerd) {
		t.Skip(err)
	}
	must(t, err)
	r := realLinkerd(nil)

	t.Run("the calls are under mTLS", func(t *testing.T) { strictness(t, r) })
	t.Run("before and after Lastcall", func(t *testing.T) { beforeAndAfter(t, r, "Certified identity") })
	t.Run("the shipped manifests", func(t *testing.T) {
		install(t)
		linkerdHolds(t, r)
		linkerdPolicies(t)
		linkerdConnections(t, r)
		realEndings(t, r, "linkerd2-proxy")
		r.scenario(t, "the stand-in's pods have the same shape", sameShapeAsTheStandin)
	})
	t.Run("a swapped image with no webhook", swappedLinkerdProxy)
	t.Run("the controller-only install", func(t *testing.T) { linkerdWithNoWebhook(t, r) })
}

func linkerdHolds(t *testing.T, r route) {
	r.eachMethod(t, "proxy-await holds the workload", func(s *scenario) {
		s.job("job", s.calls(""))
		pod := s.succeeds("job")
		s.wasCalled(pod, "linkerd-proxy")
		if strings.Contains(pod.Spec.String(), "--hold-for") {
			s.Error("the workload was held twice")
		}
	})

	r.eachMethod(t, "with proxy-await off nothing does", func(s *scenario) {
		s.job("job", s.callsInTheEnd(), noAwait)
		pod := s.succeeds("job")
		s.wasCalled(pod, "linkerd-proxy")
		if strings.Contains(pod.Spec.String(), "--hold-for") {
			s.Error("the workload was held")
		}
	})

	r.eachMethod(t, "unless the pod asks Lastcall to", func(s *scenario) {
		s.job("job", s.calls(""), noAwait, pods.Annotate(names.HoldWorkload, "true"))
		s.wasCalled(s.succeeds("job"), "linkerd-proxy")
	})

	r.scenario(t, "the workload ends before the proxy has its certificate", func(s *scenario) {
		s.job("job", pods.Work("main", ""), noAwait, pods.Annotate(names.WrapWorkload, "true"))
		s.drained(s.succeeds("job"))
	})

	r.scenario(t, "the fast path", func(s *scenario) {
		s.job("job", s.calls(""), pods.Annotate(names.WrapWorkload, "true"))
		contains(s.T, s.log(s.succeeds("job"), "linkerd-proxy"), "tombstones")
	})

	r.scenario(t, "Linkerd's native proxy is left alone", func(s *scenario) {
		s.job("job", s.calls(""), meshes.LinkerdNative)
		s.untouched(s.succeeds("job"))
	})

	r.scenario(t, "grpcurl stops the proxy by hand", func(s *scenario) {
		s.job("job", s.calls("-exit=3"), pods.Annotate(names.KeepOnFailure, "true"))
		reply, err := s.manualStop(s.exited("job", "main"))
		must(s.T, err)
		contains(s.T, reply, `"first": true`)
		s.ends("job", corev1.PodFailed, codes{"main": 3}) // the proxy exits 0, because this call gave it no code
	})
}

func linkerdPolicies(t *testing.T) {
	for _, policy := range []string{"all-authenticated", "deny"} {
		r := realLinkerd(map[string]string{inboundPolicy: policy, skippedPorts: "7000"})
		r.scenario(t, "the call gets past the policy "+policy, func(s *scenario) {
			s.job("job", s.calls("-announce -until-released"), helper("-listen=:7000,:8080"))
			pod := s.working()
			for port, want := range map[string]int{"7000": http.StatusOK, "8080": http.StatusForbidden} {
				if _, status := s.connect(pod, port); status != want {
					s.Errorf("port %s answers %d to a caller from outside the mesh, want %d", port, status, want)
				}
			}
			s.release("job")
			pod = s.succeeds("job")
			s.wasCalled(pod, "helper")
			s.wasCalled(pod, "linkerd-proxy")
		})
	}
}

// connect makes one request from outside the mesh, and leaves its connection open.
func (s *scenario) connect(pod *corev1.Pod, port string) (connection net.Conn, status int) {
	s.Helper()
	eventually(s.T, func() (err error) {
		connection, err = net.Dial("tcp", net.JoinHostPort(pod.Status.PodIP, port))
		if err != nil {
			return err
		}
		s.Cleanup(func() { _ = connection.Close() })
		fmt.Fprint(connection, "GET / HTTP/1.1\r\nHost: job\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(connection), nil)
		if err != nil {
			return err
		}
		if status = response.StatusCode; status >= http.StatusInternalServerError {
			err = errors.New(response.Status) // nothing listens yet
		}
		return errors.Join(err, response.Body.Close())
	})
	return connection, status
}

// drained demands that the proxy ended by itself, within its grace.
func (s *scenario) drained(pod *corev1.Pod) {
	s.Helper()
	if reportOf(pod, "linkerd-proxy").Killed {
		s.Errorf("the proxy was killed:\n%s", s.log(pod, "linkerd-proxy"))
	}
}

func linkerdConnections(t *testing.T, r route) {
	r.scenario(t, "an open connection does not hold the proxy", func(s *scenario) {
		s.job("job", s.calls("-serve-once=:8080"))
		s.connect(s.running("job"), "8080")
		s.drained(s.succeeds("job"))
	})

	r.scenario(t, "a half-closed one does, until the grace ends it", func(s *scenario) {
		// Linkerd passes PostgreSQL's port on as plain TCP.
		s.job("job", s.calls("-serve-once=:5432"))
		connection, _ := s.connect(s.running("job"), "5432")
		_, err := io.ReadAll(connection)
		must(s.T, err)
		if pod := s.succeeds("job"); !reportOf(pod, "linkerd-proxy").Killed {
			s.Errorf("the proxy ended by itself:\n%s", s.log(pod, "linkerd-proxy"))
		}
	})
}

func swappedLinkerdProxy(t *testing.T) {
	install(t, "webhook.enabled=false")
	must(t, kube.Wrap(cluster.LinkerdProxyImage, "localhost/linkerd/proxy:swapped"))
	swapped := map[string]string{"config.linkerd.io/proxy-version": "swapped"}
	r := realLinkerd(swapped)

	r.scenario(t, "grpcurl stops it", stoppedByHand)
	stoppedByTheCall := func(s *scenario) {
		s.job("job", s.calls(""))
		pod := s.succeeds("job")
		s.wasCalled(pod, "linkerd-proxy")
		s.drained(pod)
	}
	r.scenario(t, "the call passes through the proxy that it stops", stoppedByTheCall)
	swapped[inboundPolicy], swapped[skippedPorts] = "deny", "4290,4567,4568"
	realLinkerd(swapped).scenario(t, "or past it, to a port that is skipped", stoppedByTheCall)
}

func linkerdWithNoWebhook(t *testing.T, r route) {
	installControllerOnly(t)
	for _, exit := range []int32{0, 3} {
		r.scenario(t, fmt.Sprint("the workload exits ", exit), func(s *scenario) {
			s.job("job", s.calls(fmt.Sprint("-exit=", exit)))
			pod := s.ends("job", map[int32]corev1.PodPhase{0: corev1.PodSucceeded, 3: corev1.PodFailed}[exit], codes{"main": exit})
			contains(s.T, s.wasSignalled(pod, "linkerd-proxy"), "Certified identity")
		})
	}
}

// sameShapeAsTheStandin keeps the other suites honest, since they meet only the stand-in.
func sameShapeAsTheStandin(s *scenario) {
	standin := injectedLinkerd.newScenario(s.T)
	for _, option := range []pods.Option{optOut, noAwait, pods.Annotate(skippedPorts, "7000")} {
		options := []pods.Option{pods.Work("main", ""), optOut, option}
		if got, want := linkerdShape(standin.admitted(options...)), linkerdShape(s.admitted(options...)); got != want {
			s.Errorf("the stand-in gives\n%s\nand Linkerd\n%s", got, want)
		}
	}
}

// linkerdShape is all that Lastcall reads of what the injector has added.
func linkerdShape(pod *corev1.Pod) string {
	at := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == "linkerd-proxy" })
	proxy, init := pod.Spec.Containers[at], pod.Spec.InitContainers[0]
	return fmt.Sprintln(at, proxy.Command, proxy.Args, *proxy.SecurityContext.RunAsUser, *proxy.SecurityContext.ReadOnlyRootFilesystem,
		proxy.Lifecycle, proxy.StartupProbe, proxy.LivenessProbe, proxy.ReadinessProbe,
		init.Name, init.Image == proxy.Image, init.Command, init.Args[slices.Index(init.Args, "--inbound-ports-to-ignore")+1],
		pod.Annotations["linkerd.io/proxy-version"] != "")
}
