package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

// WithDefaults returns the pod as it is under those defaults. A summary outlasts a change to its
// namespace, so they are applied at each use, and never to p itself.
func (p *Pod) WithDefaults(defaults Defaults) *Pod {
	if defaults.isZero() {
		return p
	}
	applied := *p
	applied.Containers = slices.Clone(p.Containers)
	applied.assignRoles(defaults)
	return &applied
}

// Asks reports whether the pod itself has the annotation, and did not only inherit it.
func (p *Pod) Asks(key string) bool {
	_, present := p.written[key]
	return present
}

func (p *Pod) assignRoles(defaults Defaults) {
	p.Annotations = p.readAnnotations(defaults)
	for i := range p.Containers {
		p.Containers[i].assignRole(p.Annotations)
	}
	// A default is written for many pods, and in this one the name may be that of the work: a dump called postgres.
	first := slices.IndexFunc(p.Containers, func(c Container) bool { return c.IsWorkload() || p.onlyADefaultNames(c) })
	if first >= 0 && p.Containers[first].Sidecar != nil {
		p.Containers[first].Sidecar = nil
		p.Containers[first].traits |= namedByDefault
	}
}

// onlyADefaultNames reports whether nothing in the pod itself shows a sidecar to be one.
func (p *Pod) onlyADefaultNames(c Container) bool {
	if c.Sidecar == nil || c.Sidecar.Selected || c.Sidecar.Initd != UnknownInitd || c.Replacement != NotReplaced {
		return false
	}
	podNamesIt := p.Asks(names.Sidecars) && lists(p.Annotations.Sidecars, c.Name) ||
		p.Asks(names.Workload) && len(p.Annotations.Workload) > 0
	return !podNamesIt && c.traits&(runsKnownProgram|serves) == 0
}

// lists relies on the names in an annotation being sorted.
func lists(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

func (c *Container) assignRole(asked *Annotations) {
	known := c.asSidecar
	named := lists(asked.Sidecars, c.Name)
	c.Sidecar, c.Ignored = nil, false
	switch {
	case c.Replacement != NotReplaced: // it is too late for it to be anything else
		c.Sidecar = known
	case known.Selected && known.Profile.EndedByOwner:
		c.Ignored = true
	case lists(asked.Workload, c.Name):
	case known.Selected && known.Profile.Ignore && !named:
		c.Ignored = true
	case named || len(asked.Workload) > 0 || known.Selected || known.Initd == InjectedInitd:
		c.Sidecar = known
	}
}

// checkNames holds the settings to the pod's containers. A default is for many pods, so it may name
// a sidecar that this one lacks.
func (p *Pod) checkNames(a *Annotations) {
	if absent := p.lacks(a.Sidecars); len(absent) > 0 && p.Asks(names.Sidecars) {
		a.warn("annotation", names.Sidecars, noSuchContainer(absent...))
	}
	a.Sidecars = slices.DeleteFunc(a.Sidecars, func(name string) bool { return !p.hasContainer(name) })
	for _, name := range p.lacks(slices.Sorted(maps.Keys(a.Commands))) {
		if p.Asks(names.CommandPrefix + name) {
			a.warn("annotation", names.CommandPrefix+name, noSuchContainer(name))
		}
	}
	p.checkWorkload(a)
}

// checkWorkload drops the whole list over one wrong name. The container that was meant would be taken for a sidecar.
func (p *Pod) checkWorkload(a *Annotations) {
	source := "annotation"
	if !p.Asks(names.Workload) {
		source = "default"
	}
	if absent := slices.DeleteFunc(slices.Clone(a.Workload), p.hasContainer); len(absent) > 0 {
		a.Workload = nil
		if p.Asks(names.Workload) || len(p.Containers) > 1 {
			a.warn(source, names.Workload, fmt.Errorf("%w, so all of it is ignored", noSuchContainer(absent...)))
		}
	}
	for _, name := range a.Workload {
		if lists(a.Sidecars, name) && p.Asks(names.Sidecars) {
			a.warn("annotation", names.Sidecars,
				fmt.Errorf("%s is also in %s, and stays part of the workload", human.Quote(name), names.Workload))
		}
	}
}

func (p *Pod) hasContainer(name string) bool { return IndexOf(p.Containers, name) >= 0 }

// lacks counts init containers too, where a sidecar is once it is native.
func (p *Pod) lacks(containers []string) []string {
	return slices.DeleteFunc(slices.Clone(containers), func(name string) bool {
		return p.hasContainer(name) || slices.Contains(p.initContainers, name)
	})
}

func noSuchContainer(absent ...string) error {
	return fmt.Errorf("the pod has no container named %s", human.Quote(strings.Join(absent, ",")))
}
