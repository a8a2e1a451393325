package inject

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
)

// readinessProbes returns what must pass before the kubelet calls a sidecar ready. The container's own
// probes come before the profile's URL, because they follow the mesh's port settings.
func readinessProbes(sidecar *container) (probes []launch.Probe) {
	known := sidecar.Sidecar.Profile
	for _, probe := range []*corev1.Probe{sidecar.spec.StartupProbe, sidecar.spec.ReadinessProbe} {
		if probe == nil || known.Probe == profile.ProbeIgnore {
			continue
		}
		converted := convertProbe(probe, sidecar.spec, known.Probe)
		if !converted.IsZero() {
			probes = append(probes, converted)
		}
	}
	if len(probes) == 0 && known.ReadyURL != "" {
		return []launch.Probe{{URLs: []string{known.ReadyURL}}}
	}
	return probes
}

// convertProbe returns nothing for a probe that cannot pass, or is of a kind that we do not know.
func convertProbe(probe *corev1.Probe, c *corev1.Container, where profile.Probe) launch.Probe {
	converted := launch.Probe{}
	if probe.TimeoutSeconds > 1 { // the default is left out, so that defaulting changes no plan
		converted.TimeoutSeconds = probe.TimeoutSeconds
	}
	switch {
	case probe.Exec != nil:
		converted.Exec = expandStatic(probe.Exec.Command, c)
	case probe.TCPSocket != nil:
		converted.URLs = probeURLs(url.URL{Scheme: "tcp"}, hosts(probe.TCPSocket.Host, where), portNumber(c, probe.TCPSocket.Port))
	case probe.GRPC != nil:
		converted.URLs = probeURLs(url.URL{Scheme: "grpc"}, hosts("", where), probe.GRPC.Port)
		if probe.GRPC.Service != nil {
			converted.Service = *probe.GRPC.Service
		}
	case probe.HTTPGet != nil:
		converted.URLs = probeURLs(httpTarget(probe.HTTPGet), hosts(probe.HTTPGet.Host, where), portNumber(c, probe.HTTPGet.Port))
		headers := http.Header{}
		for _, header := range probe.HTTPGet.HTTPHeaders {
			headers.Add(header.Name, header.Value)
		}
		converted.Headers = headers
	}
	if converted.IsZero() {
		return launch.Probe{}
	}
	return converted
}

// httpTarget reads the path as the kubelet does: it may hold a query, and one that is malformed is all path.
func httpTarget(get *corev1.HTTPGetAction) url.URL {
	path := cmp.Or(get.Path, "/")
	target, err := url.Parse(path)
	if err != nil {
		target = &url.URL{Path: path}
	}
	target.Scheme = strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP)))
	return *target
}

// hosts adds localhost to the kubelet's choice of the pod's IP, because a mesh may intercept that address.
func hosts(given string, where profile.Probe) []string {
	switch {
	case given != "":
		return []string{given}
	case where == profile.ProbeLocalhost:
		return []string{"localhost"}
	case where == profile.ProbePodIP:
		return []string{names.PodIPHost}
	}
	return []string{"localhost", names.PodIPHost}
}

func probeURLs(target url.URL, hosts []string, port int32) (urls []string) {
	if port == 0 {
		return nil
	}
	for _, host := range hosts {
		target.Host = net.JoinHostPort(host, strconv.Itoa(int(port)))
		urls = append(urls, target.String())
	}
	return urls
}

func needsPodIP(probes []launch.Probe) bool {
	return slices.ContainsFunc(probes, func(probe launch.Probe) bool {
		return slices.ContainsFunc(probe.URLs, func(url string) bool { return strings.Contains(url, "//"+names.PodIPHost+":") })
	})
}

// portNumber returns 0 for a name that the container does not declare.
func portNumber(c *corev1.Container, port intstr.IntOrString) int32 {
	for _, declared := range c.Ports {
		if port.Type == intstr.String && declared.Name == port.StrVal {
			return declared.ContainerPort
		}
	}
	return port.IntVal
}

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// longestExpansion bounds what the values of variables add to a probe. A few references to a long value can make gigabytes.
const longestExpansion = 16 << 10

// expandStatic expands $(VAR) as the kubelet does in an exec probe: only from values that are in the spec.
// It returns nil for a command that would be too long.
func expandStatic(command []string, c *corev1.Container) (expanded []string) {
	values := map[string]string{}
	for _, variable := range c.Env {
		values["$("+variable.Name+")"] = variable.Value
	}
	values["$$"] = "$"
	room := longestExpansion
	for _, word := range command {
		expanded = append(expanded, variableReference.ReplaceAllStringFunc(word, func(reference string) string {
			value, ok := values[reference]
			if room -= len(value); !ok || room < 0 {
				return reference
			}
			return value
		}))
	}
	if room < 0 {
		return nil
	}
	return expanded
}
