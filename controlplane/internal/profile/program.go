package profile

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/internal/launch"
)

// An image says little by itself: people run dumps and migrations from the image of their database's proxy.

var (
	// interpreters run whatever their arguments say, so their name alone does not show what a container does.
	interpreters = regexp.MustCompile(`^((ba|a|da|z)?sh|env|tini|dumb-init|python[\d.]*|java|node|ruby|perl|php)$`)
	// launchers end an entrypoint that runs the container's args as a command.
	launchers = regexp.MustCompile(`^(--|-c|.*\.sh|.*entrypoint.*)$`)
	// shellCommands finds the first word of each command in a script.
	shellCommands = regexp.MustCompile(`(?:^|[\n;&|(])\s*(?:exec\s+|nohup\s+)?([\w./-]+)`)
)

// wordsOf returns a container's command and args, less any initd that runs them.
func wordsOf(c *corev1.Container) []string {
	_, words := launch.Split(slices.Concat(c.Command, c.Args))
	return words
}

// runsOwnProgram reports whether a container does what its image is for. Some profile must describe that image.
func (s Set) runsOwnProgram(c *corev1.Container) bool {
	p := s.ByImage(c.Image)
	words := wordsOf(c)
	if len(c.Command) == 0 && !launch.RunsInitd(c.Args) {
		words = slices.Concat(p.Entrypoint, c.Args)
	}
	if starts(words, p.Entrypoint) && !p.entrypointIsProgram() {
		words = words[min(len(words), len(p.Entrypoint)):]
	}
	return len(words) == 0 || strings.HasPrefix(words[0], "-") || p.isStartedBy(words, repositoryOf(c.Image))
}

func (p *Profile) entrypointIsProgram() bool {
	if len(p.Entrypoint) == 0 {
		return false
	}
	last := path.Base(p.Entrypoint[len(p.Entrypoint)-1])
	return !launchers.MatchString(last) && !interpreters.MatchString(last)
}

func (p *Profile) isStartedBy(words []string, image repository) bool {
	return p.namesProgramOf(words) || starts(words, []string{string(image)})
}

func (p *Profile) namesProgramOf(words []string) bool {
	return p.entrypointIsProgram() && starts(words, p.Entrypoint) || starts(words, p.Args) || starts(words, []string{p.Program})
}

// CertainlyRunBy returns the profile whose program a container is certain to run, or nil. Its image, its command or
// an injector's mark must show that. Its name is not enough.
func (s Set) CertainlyRunBy(pod *metav1.ObjectMeta, c *corev1.Container) *Profile {
	byImage, p := s.ByImage(c.Image), s.Match(pod, c)
	if byImage != nil && s.runsOwnProgram(c) {
		return byImage
	}
	if p == nil {
		return nil
	}
	words := wordsOf(c)
	certain := p.HasMarked(pod) && byImage == nil && !p.IsContradictedBy(c.Args) && (!p.CommandInArgs || p.namesProgramOf(words))
	if len(c.Command) > 0 {
		// An injector may write a script of its own as the command. Only its mark then shows what the container is.
		certain = p.namesProgramOf(words) || p.HasMarked(pod) && !p.SaysHowToStart() && p.Program == ""
	}
	if !certain {
		return nil
	}
	return p
}

// IsContradictedBy reports whether a container's args show that its image is not the profile's.
func (p *Profile) IsContradictedBy(args []string) bool {
	if len(args) == 0 {
		return false
	}
	if len(p.Entrypoint) == 0 {
		return strings.HasPrefix(args[0], "-") // a flag, where the program should be
	}
	if isShell(args[0]) && len(args) > 1 && strings.HasPrefix(args[1], "-") {
		return !isShell(p.Entrypoint[0]) && !strings.HasSuffix(p.Entrypoint[0], ".sh") // a script may run any command
	}
	// Cloud SQL's first proxy was cloud_sql_proxy, and had no entrypoint.
	program := func(word string) string { return strings.ReplaceAll(path.Base(word), "_", "-") }
	return path.IsAbs(args[0]) && program(args[0]) == program(p.Entrypoint[0])
}

func isShell(word string) bool {
	return slices.Contains([]string{"sh", "bash", "ash"}, path.Base(word))
}

// starts reports whether words run the same program as known does.
func starts(words, known []string) bool {
	if len(words) == 0 || len(known) == 0 || known[0] == "" || path.Base(words[0]) != path.Base(known[0]) {
		return false
	}
	return !interpreters.MatchString(path.Base(known[0])) ||
		len(known) > 1 && len(words) >= len(known) && slices.Equal(words[1:len(known)], known[1:])
}

// Resemblance says why a container that no profile selects may be a sidecar all the same, or returns "".
func (s Set) Resemblance(c *corev1.Container) string {
	p := s.ByImage(c.Image)
	if p == nil {
		return ""
	}
	if s.runsOwnProgram(c) {
		return fmt.Sprintf("it runs the program that the profile %s describes", p.Name)
	}
	if !s.SelectsImage(c.Image) {
		return ""
	}
	words, image := slices.Concat(c.Command, c.Args), repositoryOf(c.Image)
	for i, word := range words {
		if i > 0 && strings.HasPrefix(words[i-1], "-") && !strings.HasSuffix(words[i-1], "c") && words[i-1] != "--" {
			continue // a flag's value, and not a script
		}
		for _, command := range shellCommands.FindAllStringSubmatch(word, -1) {
			if program := command[1:]; p.isStartedBy(program, image) {
				return fmt.Sprintf("its command starts %s, and may do other work too", path.Base(program[0]))
			}
		}
	}
	return ""
}
