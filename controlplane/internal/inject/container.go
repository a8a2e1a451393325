package inject

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/stoporder"
	"github.com/lastcall/lastcall/proto/names"
)

// container is one of spec.containers, and what the plan has decided for it.
type container struct {
	policy.Container
	spec *corev1.Container

	// wrapped is set for a sidecar that gets our initd. That runs child, ahead of the container's args.
	wrapped bool
	child   []string
	port    int

	// readiness is set for a sidecar that others wait for, and hold for a container that waits by itself.
	readiness launch.Readiness
	hold      launch.Hold
}

func (c *container) isProxy() bool { return c.Stage() == stoporder.Proxies }

func (p *plan) readContainers() {
	for i, summary := range p.summary.Containers {
		c := &container{Container: summary, spec: &p.pod.Spec.Containers[i]}
		p.containers = append(p.containers, c)
		if c.Sidecar != nil {
			c.port = c.Sidecar.Port
			c.child, c.wrapped = p.childOf(c)
		} else if p.summary.Settings.Commands[c.Name] != nil {
			p.warn("%s%s is ignored, because %s is not a sidecar; if it is one, add it to %s",
				names.CommandPrefix, c.Name, c.Name, names.Sidecars)
		}
	}
}

// childOf returns what a sidecar would run with no initd, or false if it is not ours to wrap.
func (p *plan) childOf(c *container) (child []string, ok bool) {
	profile := c.Sidecar.Profile
	switch {
	case c.Sidecar.Initd != policy.UnknownInitd:
		return nil, false
	case len(c.spec.Command) > 0:
		return c.spec.Command, true
	case p.summary.Settings.Commands[c.Name] != nil:
		return literal(p.summary.Settings.Commands[c.Name]...), true
	case len(p.earlier.entrypoints[c.Name]) > 0:
		return p.earlier.entrypoints[c.Name], true
	case len(profile.Entrypoint) > 0:
		return literal(profile.Entrypoint...), true
	case profile.CommandInArgs && len(c.spec.Args) > 0:
		return nil, true
	}
	p.warn("cannot wrap %s, because its entrypoint is not known; unless its image holds initd, set its command or the annotation %s%s",
		c.Name, names.CommandPrefix, c.Name)
	return nil, false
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
