package inject

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/names"
)

// assignPorts gives each sidecar the lowest port that nothing in the pod is known to use.
func (p *plan) assignPorts() {
	if p.pod.Spec.HostNetwork {
		return // other pods share these ports, so initd has to find one at run time
	}
	taken := p.portsInUse()
	for _, c := range p.containers {
		taken[c.port] = true
	}
	// A sidecar that we do not wrap may hold an initd, which takes the first free port.
	for _, c := range p.containers {
		if c.Sidecar != nil && !c.wrapped && c.port == 0 {
			taken.claim(c.Sidecar.FirstPort)
		}
	}
	// The proxy gets the first port, so that the documented manual stop reaches it.
	first := cmp.Or(p.summary.Annotations.Port, names.FirstPort)
	for _, proxies := range []bool{true, false} {
		for _, c := range p.wrappedSidecars() {
			if c.port == 0 && c.isProxy() == proxies {
				c.port = taken.claim(first)
			}
		}
	}
}

type portSet map[int]bool

// claim returns 0 if every port from first on is taken, which leaves the choice to initd.
func (taken portSet) claim(first int) int {
	for port := first; port <= math.MaxUint16; port++ {
		if !taken[port] {
			taken[port] = true
			return port
		}
	}
	return 0
}

// portsInUse counts the ports of the workload's probes, since a container need not declare a port to
// use it. A sidecar's probe may be meant for initd's health service.
func (p *plan) portsInUse() portSet {
	taken := portSet{}
	for c := range podspec.AllContainers(p.pod) {
		for _, port := range c.Ports {
			taken[int(port.ContainerPort)] = true
		}
	}
	for _, c := range p.containersWhere(func(c *container) bool { return c.Sidecar == nil }) {
		for _, probe := range []*corev1.Probe{c.spec.StartupProbe, c.spec.ReadinessProbe, c.spec.LivenessProbe} {
			taken[probedPort(c.spec, probe)] = true
		}
	}
	return taken
}

func probedPort(c *corev1.Container, probe *corev1.Probe) int {
	switch {
	case probe == nil:
		return 0
	case probe.HTTPGet != nil:
		return int(portNumber(c, probe.HTTPGet.Port))
	case probe.TCPSocket != nil:
		return int(portNumber(c, probe.TCPSocket.Port))
	case probe.GRPC != nil:
		return int(probe.GRPC.Port)
	}
	return 0
}

// skipPorts keeps initd's ports out of each mesh's interception. The init container's argument sets
// up iptables; the annotation is what CNI plugins and meshed clients read.
func (p *plan) skipPorts() {
	var ports []int
	for _, c := range p.wrappedSidecars() {
		if c.port != 0 {
			ports = append(ports, c.port)
		}
	}
	if len(ports) == 0 {
		return
	}
	slices.Sort(ports)
	for _, skip := range skipSettings(p.pod, p.Profiles) {
		words := skipWords(p.pod, skip)
		for _, word := range words {
			was := *word.text
			*word.text = was[:word.start] + withPorts(was[word.start:], ports)
			if *word.text != was {
				p.record.Edits = append(p.record.Edits, edit{InitContainer: word.container, Word: word.index, Was: &was, Now: *word.text})
			}
		}
		if skip.Annotation == "" {
			continue
		}
		was := p.pod.Annotations[skip.Annotation]
		list := was
		if len(words) == 0 { // a CNI plugin does the redirection
			list = cmp.Or(was, skip.PluginPorts)
			if list == "" && skip.ReplacesPluginList {
				continue // we cannot see what ours would replace, and a stop has other ways in
			}
		}
		if longer := withPorts(list, ports); longer != was {
			p.annotate(skip.Annotation, longer)
		}
	}
}

// unskipPorts undoes skipPorts for a pod with no record: our ports are those at the end of each list.
func unskipPorts(pod *corev1.Pod, profiles profile.Set) {
	var ports []string
	for c := range podspec.AllContainers(pod) {
		if sidecar := policy.ReadInitd(c); policy.RunsOurInitd(c.Command) && sidecar.Port != 0 {
			ports = append(ports, strconv.Itoa(sidecar.Port))
		}
	}
	for _, skip := range skipSettings(pod, profiles) {
		for _, word := range skipWords(pod, skip) {
			*word.text = (*word.text)[:word.start] + withoutTrailing((*word.text)[word.start:], ports)
		}
		if list := pod.Annotations[skip.Annotation]; list != "" {
			pod.Annotations[skip.Annotation] = withoutTrailing(list, ports)
			if pod.Annotations[skip.Annotation] == "" {
				delete(pod.Annotations, skip.Annotation)
			}
		}
	}
}

// skipSettings includes those of native proxies, which intercept the other sidecars' ports all the same.
func skipSettings(pod *corev1.Pod, profiles profile.Set) (settings []profile.SkipPort) {
	var seen []*profile.Profile
	consider := func(c *corev1.Container) {
		if known := profiles.Match(&pod.ObjectMeta, c); known != nil && !slices.Contains(seen, known) {
			seen = append(seen, known)
			settings = append(settings, known.SkipPort)
		}
	}
	for i := range pod.Spec.Containers {
		consider(&pod.Spec.Containers[i])
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; podspec.IsNative(c) {
			consider(c)
		}
	}
	return settings
}

// skipWord is a word of an init container's command line that holds a list of ports, from start on.
type skipWord struct {
	container string
	index     int
	text      *string
	start     int
}

func skipWords(pod *corev1.Pod, skip profile.SkipPort) (found []skipWord) {
	for i := range pod.Spec.InitContainers {
		c := &pod.Spec.InitContainers[i]
		if !slices.Contains(skip.InitContainers, c.Name) {
			continue
		}
		words := slices.Concat(c.Command, c.Args)
		for index, word := range words {
			if strings.HasPrefix(word, skip.Flag+"=") {
				found = append(found, skipWord{c.Name, index, wordAt(c, index), len(skip.Flag + "=")})
			} else if index > 0 && words[index-1] == skip.Flag {
				found = append(found, skipWord{c.Name, index, wordAt(c, index), 0})
			}
		}
	}
	return found
}

func withoutTrailing(list string, ports []string) string {
	items := strings.Split(list, ",")
	for len(items) > 0 && slices.Contains(ports, items[len(items)-1]) {
		items = items[:len(items)-1]
	}
	return strings.Join(items, ",")
}

// withPorts appends the ports that a list such as "22,8100-8102" does not cover. It keeps the rest
// as it is, including what it does not understand.
func withPorts(list string, ports []int) string {
	for _, port := range ports {
		if covers(list, port) {
			continue
		}
		list = strings.TrimRight(list, ", \t\r\n")
		if list != "" {
			list += ","
		}
		list += strconv.Itoa(port)
	}
	return list
}

func covers(list string, port int) bool {
	for item := range strings.SplitSeq(list, ",") {
		lowText, highText, isRange := strings.Cut(item, "-")
		if !isRange {
			highText = lowText
		}
		low, lowErr := strconv.Atoi(strings.TrimSpace(lowText))
		high, highErr := strconv.Atoi(strings.TrimSpace(highText))
		if lowErr == nil && highErr == nil && low <= port && port <= high {
			return true
		}
	}
	return false
}
