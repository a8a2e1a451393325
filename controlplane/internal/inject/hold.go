package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/proto/names"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// holdWorkload relies on the kubelet starting containers in order, and waiting for each one's
// postStart hook before it starts the next.
func (p *plan) holdWorkload(sidecars []*sidecar) {
	firstWorkload := slices.IndexFunc(p.summary.Containers, func(c policy.Container) bool { return c.Sidecar == nil })
	// Proxies come first, held or not: the other sidecars may need the network to become ready.
	var front []int
	for i, c := range p.summary.Containers {
		if c.Sidecar != nil && c.Sidecar.Profile.CarriesTraffic {
			front = append(front, i)
		}
	}
	anyOurs := false
	for _, s := range sidecars {
		hold := s.profile.CarriesTraffic
		if asked := p.summary.Settings.HoldWorkload; asked != nil {
			hold = *asked
		}
		if !hold {
			continue
		}
		hook := postStart(s.spec)
		switch url := readyURL(s); {
		case hook != nil && hook.Exec != nil && slices.Contains(hook.Exec.Command, policy.InjectedPath):
			anyOurs = true
		case hook != nil && s.index < firstWorkload: // the mesh holds the pod itself
		case hook != nil:
			p.warn("cannot hold the workload for %s, which has a postStart hook of its own; list it before the workload, or set %s=false", s.spec.Name, names.HoldWorkload)
			continue
		case url == "":
			p.warn("cannot hold the workload for %s, because nothing says when it is ready; give it an HTTP or TCP readiness probe", s.spec.Name)
			continue
		default:
			p.addHook(s, url)
			anyOurs = true
		}
		if !s.profile.CarriesTraffic {
			front = append(front, s.index)
		}
	}
	if anyOurs && p.moveToFront(front) && p.pod.Annotations[defaultContainerAnnotation] == "" {
		p.annotate(defaultContainerAnnotation, p.summary.Containers[firstWorkload].Name)
	}
}

func postStart(container *corev1.Container) *corev1.LifecycleHandler {
	if container.Lifecycle == nil {
		return nil
	}
	return container.Lifecycle.PostStart
}

func (p *plan) addHook(s *sidecar, url string) {
	if strings.Contains(url, "//"+names.PodIPHost+":") {
		p.exposeField(s.index, names.PodIPVariable, "status.podIP")
	}
	config := launch.NewAwait()
	config.IgnoreEnv, config.URLs, config.Timeout = true, []string{url}, cmp.Or(p.HoldTimeout, DefaultHoldTimeout)
	// The kubelet keeps a failed hook's output out of its Event, but shows this file in the pod's status.
	config.FailureFile = cmp.Or(s.spec.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	hook := corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: append([]string{policy.InjectedPath}, config.Args()...)}}
	if s.spec.Lifecycle == nil {
		add(&p.patch, containerPath(s.index)+"/lifecycle", corev1.Lifecycle{PostStart: &hook})
	} else {
		add(&p.patch, containerPath(s.index)+"/lifecycle/postStart", hook)
	}
}

func (p *plan) moveToFront(indices []int) (moved bool) {
	order := make([]int, len(p.pod.Spec.Containers))
	for i := range order {
		order[i] = i
	}
	for to, index := range indices {
		if from := slices.Index(order, index); from != to {
			p.operations = append(p.operations, Operation{Op: "move", From: containerPath(from), Path: containerPath(to)})
			order = slices.Insert(slices.Delete(order, from, from+1), to, index)
			moved = true
		}
	}
	return moved
}

// readyURL prefers the container's probe, which follows the mesh's port settings.
func readyURL(s *sidecar) string {
	host := "localhost"
	if s.profile.Probe == profile.ProbePodIP {
		host = names.PodIPHost
	}
	var url string
	switch probe := s.spec.ReadinessProbe; {
	case probe == nil || s.profile.Probe == profile.ProbeIgnore:
	case probe.TCPSocket != nil:
		url = probeURL("tcp", host, portNumber(s.spec, probe.TCPSocket.Port), "")
	case probe.HTTPGet == nil:
	case probe.HTTPGet.Scheme == corev1.URISchemeHTTPS || len(probe.HTTPGet.HTTPHeaders) > 0:
		// We would fail a check that the kubelet passes, so settle for an open port.
		url = cmp.Or(s.profile.ReadyURL, probeURL("tcp", host, portNumber(s.spec, probe.HTTPGet.Port), ""))
	default:
		url = probeURL("http", host, portNumber(s.spec, probe.HTTPGet.Port), "/"+strings.TrimPrefix(probe.HTTPGet.Path, "/"))
	}
	return cmp.Or(url, s.profile.ReadyURL)
}

func probeURL(scheme, host string, port int32, path string) string {
	if port == 0 {
		return ""
	}
	// initd splits its URL lists at commas and spaces.
	return fmt.Sprintf("%s://%s:%d%s", scheme, host, port, strings.NewReplacer(",", "%2C", " ", "%20").Replace(path))
}

func portNumber(container *corev1.Container, port intstr.IntOrString) int32 {
	for _, declared := range container.Ports {
		if port.Type == intstr.String && declared.Name == port.StrVal {
			return declared.ContainerPort
		}
	}
	return port.IntVal
}
