package profile

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Set is profiles in order of precedence.
type Set []*Profile

// Match returns the profile that selects a container of the pod, or nil.
func (s Set) Match(pod *metav1.ObjectMeta, c *corev1.Container) *Profile {
	repository := repositoryOf(c.Image)
	return s.find(func(p *Profile) bool {
		return slices.Contains(p.Containers, c.Name) || slices.Contains(p.MarkedContainers, c.Name) && p.HasMarked(pod) ||
			repository.isIn(p.Images) && s.runsOwnProgram(c)
	})
}

// SelectsImage reports whether a container of that image is a sidecar, if it runs the image's own program.
func (s Set) SelectsImage(image string) bool {
	repository := repositoryOf(image)
	return slices.ContainsFunc(s, func(p *Profile) bool { return repository.isIn(p.Images) })
}

// ByImage returns the profile that describes an image, or nil. It prefers one that says how the image starts.
func (s Set) ByImage(image string) *Profile {
	repository := repositoryOf(image)
	describes := func(p *Profile) bool { return repository.isIn(p.Images) || repository.isIn(p.KnownImages) }
	if best := s.find(func(p *Profile) bool { return describes(p) && p.SaysHowToStart() }); best != nil {
		return best
	}
	return s.find(describes)
}

// Named returns the profile with that name, or nil.
func (s Set) Named(name string) *Profile {
	return s.find(func(p *Profile) bool { return p.Name == name })
}

// ByEntrypoint returns the profile whose sidecar starts with that program, or nil. It passes over those
// that only describe an image, whose entrypoint may be as common as docker-entrypoint.sh.
func (s Set) ByEntrypoint(entrypoint []string) *Profile {
	return s.find(func(p *Profile) bool {
		return p.selects() && len(p.Entrypoint) > 0 && slices.Equal(p.Entrypoint, entrypoint)
	})
}

func (s Set) find(matches func(*Profile) bool) *Profile {
	if i := slices.IndexFunc(s, matches); i >= 0 {
		return s[i]
	}
	return nil
}

func (p *Profile) selects() bool {
	return len(p.Containers)+len(p.Images)+len(p.MarkedContainers) > 0
}

// HasMarked reports whether the sidecar's injector has been at work on the pod.
func (p *Profile) HasMarked(pod *metav1.ObjectMeta) bool {
	return slices.ContainsFunc(p.Marks, func(key string) bool {
		return metav1.HasLabel(*pod, key) || metav1.HasAnnotation(*pod, key)
	})
}

// repository is an image's name with a slash before it, and no tag or digest.
type repository string

// repositoryOf spells out the "library/" that runtimes assume, so that a profile can tell redis from bitnami/redis.
func repositoryOf(image string) repository {
	name := withoutVersion(image)
	if !strings.Contains(name, "/") {
		name = "library/" + name
	}
	return repository("/" + name)
}

func withoutVersion(image string) string {
	name, _, _ := strings.Cut(image, "@")
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		return name[:colon]
	}
	return name
}

func (r repository) isIn(suffixes []string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool {
		before, found := strings.CutSuffix(string(r), suffix)
		return found && strings.HasSuffix(before, "/")
	})
}
