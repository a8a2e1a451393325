package inject

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/proto/names"
)

// assignPorts gives each sidecar the lowest port that nothing in the pod is known to use.
func (p *plan) assignPorts(sidecars []*sidecar) {
	if p.pod.Spec.HostNetwork {
		return // other pods share these ports, so initd has to find one at run time
	}
	taken := map[int]bool{}
	for _, c := range slices.Concat(p.pod.Spec.InitContainers, p.pod.Spec.Containers) {
		for _, port := range c.Ports {
			taken[int(port.ContainerPort)] = true
		}
	}
	take := func() int {
		port := names.FirstPort
		for taken[port] {
			port++
		}
		taken[port] = true
		return port
	}
	choosingTheirOwn := 0
	for i, c := range p.summary.Containers {
		switch {
		case c.Sidecar == nil:
		case c.Sidecar.Port != 0:
			taken[c.Sidecar.Port] = true
		case !slices.ContainsFunc(sidecars, func(s *sidecar) bool { return s.index == i }):
			choosingTheirOwn++
		}
	}
	for range choosingTheirOwn {
		take() // a sidecar that we do not wrap may hold an initd, which takes the first free port
	}
	// The proxy gets the first port, so that the documented manual stop reaches it.
	for _, proxies := range []bool{true, false} {
		for _, s := range sidecars {
			if s.port == 0 && s.profile.CarriesTraffic == proxies {
				s.port = take()
			}
		}
	}
}

// skipPorts keeps initd's ports out of each mesh's interception. The init container's argument sets
// up iptables; the annotation is what CNI plugins and meshed clients read.
func (p *plan) skipPorts(sidecars []*sidecar) {
	var ports []int
	for _, s := range sidecars {
		if s.port != 0 {
			ports = append(ports, s.port)
		}
	}
	slices.Sort(ports)
	for _, c := range p.summary.Sidecars() {
		skip := c.Sidecar.Profile.SkipPort
		list := p.pod.Annotations[skip.Annotation]
		if longer := withPorts(list, ports); skip.Annotation != "" && longer != list {
			p.annotate(skip.Annotation, longer)
		}
		for i := range p.pod.Spec.InitContainers {
			if container := &p.pod.Spec.InitContainers[i]; slices.Contains(skip.InitContainers, container.Name) {
				p.extendFlag(i, container, skip.Flag, ports)
			}
		}
	}
}

func (p *plan) extendFlag(index int, container *corev1.Container, flag string, ports []int) {
	extend := func(field string, words []string) {
		for i, word := range words {
			var prefix string
			if strings.HasPrefix(word, flag+"=") {
				prefix = flag + "="
			} else if i == 0 || words[i-1] != flag {
				continue
			}
			if longer := prefix + withPorts(word[len(prefix):], ports); longer != word {
				p.extend(fmt.Sprintf("/spec/initContainers/%d/%s/%d", index, field, i), longer)
			}
		}
	}
	extend("command", container.Command)
	extend("args", container.Args)
}

// withPorts appends the ports that a list such as "22,8100-8102" does not cover. It keeps the rest
// as it is, including what it does not understand.
func withPorts(list string, ports []int) string {
	for _, port := range ports {
		if covers(list, port) {
			continue
		}
		if list = strings.TrimRight(list, ", \t\r\n"); list != "" {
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
