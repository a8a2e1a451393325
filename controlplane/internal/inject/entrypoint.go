package inject

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/names"
)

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
