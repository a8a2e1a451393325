package profile

import (
	_ "embed"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

//go:embed servers.yaml
var serversFile []byte

// server is an entry of servers.yaml, which explains the fields.
type server struct {
	Name     string         `json:"name"`
	Images   []string       `json:"images"`
	Programs []string       `json:"programs"`
	Args     *regexp.Regexp `json:"args"`
}

var servers = sync.OnceValue(func() (list []server) {
	if err := yaml.UnmarshalStrict(serversFile, &list); err != nil {
		panic(err)
	}
	return list
})

var (
	// commandEnd splits a script. It leaves the ampersand of 2>&1 alone.
	commandEnd = regexp.MustCompile(`[\n;|()]|&&|&\s|&$`)
	// commandPrefix is a word that comes before the program.
	commandPrefix = regexp.MustCompile(`^(exec|nohup|if|then|else|while|until|do|!|--|(.*/)?(env|tini|dumb-init)|.*entrypoint.*|\w+=.*)$`)
	// chore is a command that only prepares or waits, and so is not the pod's work.
	chore = regexp.MustCompile(`^(#.*|:|\[|true|test|fi|done|set|export|cd|echo|mkdir|touch|trap|sleep|wait)$`)
)

// ServerPrograms lists the programs of the well-known servers.
func ServerPrograms() (programs []string) {
	for _, known := range servers() {
		programs = append(programs, known.Programs...)
	}
	return programs
}

// ServerIn names the well-known program that a container runs, which does not exit by itself. It returns "" if the
// container may do anything else.
func ServerIn(c *corev1.Container) string {
	words := fromProgram(wordsOf(c))
	switch {
	case len(words) == 0 || strings.HasPrefix(words[0], "-"):
		image := repositoryOf(c.Image)
		return findServer(func(known server) bool { return image.isIn(known.Images) })
	case isShell(words[0]) && len(words) > 2 && strings.HasPrefix(words[1], "-") && strings.HasSuffix(words[1], "c"):
		return serverInScript(words[2])
	}
	return serverStartedBy(words)
}

func serverInScript(script string) (name string) {
	for _, command := range commandEnd.Split(script, -1) {
		words := fromProgram(strings.Fields(command))
		if len(words) == 0 {
			continue
		}
		if found := serverStartedBy(words); found != "" {
			name = found
		} else if !chore.MatchString(words[0]) {
			return ""
		}
	}
	return name
}

func fromProgram(words []string) []string {
	for len(words) > 0 && commandPrefix.MatchString(words[0]) {
		words = words[1:]
	}
	return words
}

func serverStartedBy(words []string) string {
	isProgram := func(program string) bool { return path.Base(program) == path.Base(words[0]) }
	return findServer(func(known server) bool {
		return slices.ContainsFunc(known.Programs, isProgram) && (known.Args == nil || known.Args.MatchString(strings.Join(words[1:], " ")))
	})
}

func findServer(matches func(server) bool) string {
	if i := slices.IndexFunc(servers(), matches); i >= 0 {
		return servers()[i].Name
	}
	return ""
}
