package inject

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/stoporder"
)

// container is one of spec.containers, and what the plan has decided for it.
type container struct {
	policy.Container
	spec *corev1.Container

	// wrapped is set for a sidecar that gets our initd. That runs child, ahead of the container's args.
	wrapped   bool
	child     []string
	certainty certainty
	port      int
	// losesCapabilities is set if a wrapper would cost its program any file capabilities.
	losesCapabilities bool

	// readiness is set for a sidecar that others wait for, and hold for a container that waits by itself.
	readiness launch.Readiness
	hold      launch.Hold
}

func (c *container) isProxy() bool { return c.Stage() == stoporder.Proxies }

func (p *plan) readContainers() {
	for i, summary := range p.summary.Containers {
		c := &container{Container: summary, spec: &p.pod.Spec.Containers[i]}
		c.losesCapabilities = losesCapabilities(p.pod, c.spec)
		p.containers = append(p.containers, c)
		if c.Sidecar != nil {
			p.readSidecar(c)
		} else if p.summary.Annotations.Commands[c.Name] != nil && p.summary.Asks(names.CommandPrefix+c.Name) {
			p.warn("%s%s is ignored, because %s is not a sidecar; if it is one, add it to %s",
				names.CommandPrefix, c.Name, c.Name, names.Sidecars)
		}
	}
}

func (p *plan) readSidecar(c *container) {
	c.port = c.Sidecar.Port
	if c.Sidecar.Initd == policy.UnknownInitd {
		c.child, c.certainty = p.entrypointOf(c)
	}
}

func (p *plan) sidecars() []*container {
	return p.containersWhere(func(c *container) bool { return c.Sidecar != nil })
}

// sidecarsWithoutInitd are those whose spec shows none, although their image may hold one.
func (p *plan) sidecarsWithoutInitd() []*container {
	return p.containersWhere(func(c *container) bool { return c.Sidecar != nil && c.Sidecar.Initd == policy.UnknownInitd })
}

func (p *plan) wrappedSidecars() []*container {
	return p.containersWhere(func(c *container) bool { return c.wrapped })
}

func (p *plan) containersWhere(keep func(*container) bool) []*container {
	return slices.DeleteFunc(slices.Clone(p.containers), func(c *container) bool { return !keep(c) })
}

// setVariable leaves one of the author's alone. Ours goes last, where it cannot change what a $(VAR) means.
func (c *container) setVariable(variable corev1.EnvVar) {
	if !slices.ContainsFunc(c.spec.Env, func(e corev1.EnvVar) bool { return e.Name == variable.Name }) {
		c.spec.Env = append(c.spec.Env, variable)
	}
}

// mount does nothing the second time.
func (c *container) mount(mount corev1.VolumeMount) {
	if !mounts(c.spec, mount) {
		c.spec.VolumeMounts = append(c.spec.VolumeMounts, mount)
	}
}

func mounts(c *corev1.Container, mount corev1.VolumeMount) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return reflect.DeepEqual(m, mount) })
}

// literal keeps the kubelet from expanding $(VAR) in words that did not come from the spec.
func literal(words ...string) []string {
	escaped := make([]string, len(words))
	for i, word := range words {
		escaped[i] = strings.ReplaceAll(word, "$", "$$")
	}
	return escaped
}

// unescape is the inverse of literal.
func unescape(word string) string { return strings.ReplaceAll(word, "$$", "$") }

// certainty is how well we know what a sidecar runs. A wrong guess keeps it from starting,
// so we guess only for a pod that insists on initd.
type certainty uint8

const (
	unknown certainty = iota
	guessed
	certain
)

// entrypointOf returns what a sidecar would run with no initd, ahead of its args.
func (p *plan) entrypointOf(c *container) ([]string, certainty) {
	if len(c.spec.Command) > 0 {
		return c.spec.Command, certain
	}
	if given := p.summary.Annotations.Commands[c.Name]; given != nil {
		return literal(given...), certain
	}
	byImage := p.Profiles.ByImage(c.spec.Image)
	if byImage != nil {
		if words, ok := byImage.Command(c.spec.Args); ok {
			return literal(words...), certain
		}
	}

	byName := c.Sidecar.Profile
	words, described := byName.Command(c.spec.Args)
	words = literal(words...)
	// If the previous injection used another entrypoint, it had a profile that we lack, so we trust it.
	before, wasWrapped := p.previous.entrypoints[c.Name]
	if wasWrapped && len(before)+len(c.spec.Args) > 0 && (!described || !slices.Equal(before, words)) {
		return before, certain
	}
	switch {
	case !described, byImage != nil && byImage != byName, byName.IsContradictedBy(c.spec.Args):
		return nil, unknown
	case byName.HasMarked(&p.pod.ObjectMeta):
		return words, certain
	case p.summary.Annotations.Method == policy.MethodInitd, wasWrapped: // a stored manifest keeps the guess that it runs with
		return words, guessed
	}
	return nil, unknown
}

func howToTell(c *container) string {
	const longestImage = 300
	image := shellquote.Join(c.spec.Image)
	if c.spec.Image == "" || len(image) > longestImage || strings.ContainsFunc(image, func(r rune) bool { return r <= ' ' || r > '~' }) {
		image = "IMAGE"
	}
	return fmt.Sprintf("add the profile that `kubectl lastcall profile %s` prints, or set its command or %s%s",
		image, names.CommandPrefix, c.Name)
}
