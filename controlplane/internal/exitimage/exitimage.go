// Package exitimage says what the exit image holds, and so which containers it can run in.
//
// A container keeps its command when its image is replaced. If the new image lacks that program, the
// container exits 128 and fails its pod. So the image has a link for each program that sidecars usually name.
package exitimage

import (
	"path"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
)

const (
	// Program is the image's entrypoint, and the target of every link.
	Program = "/lastcall-exit"
	// Path is the image's PATH.
	Path = "/usr/local/bin:/usr/bin:/bin"
	// DigestVariable is set in Lastcall's image, to the digest of the exit image that was built with it.
	DigestVariable = "LASTCALL_EXIT_DIGEST"
)

// Beside returns the name of the exit image that goes with Lastcall's. If that is pinned to a digest, so is
// the exit image, and the name is "" unless its digest is given.
func Beside(image, digest string) string {
	name, _, pinned := strings.Cut(image, "@")
	switch {
	case pinned && digest == "":
		return ""
	case pinned:
		return name + "@" + digest
	case !strings.Contains(path.Base(image), ":"):
		return image + ":latest-exit"
	}
	return image + "-exit"
}

// Links returns the paths of the image's links, in order.
var Links = sync.OnceValue(func() (links []string) {
	programs := []string{"sh", "ash", "bash", "dash", "env", installation.InitdInImage}
	for _, p := range profile.Builtin() {
		if command, _ := p.Command(nil); len(command) > 0 {
			programs = append(programs, command[0])
		}
		if p.Program != "" {
			programs = append(programs, "/"+p.Program)
		}
	}
	for _, program := range programs {
		if strings.Contains(program, "/") {
			links = append(links, path.Join("/", program))
		}
		for dir := range strings.SplitSeq(Path, ":") {
			links = append(links, path.Join(dir, path.Base(program)))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(links)))
})

// Fit is whether a container would exit 0 with the exit image.
type Fit uint8

// It fits, or why it does not.
const (
	Fits Fit = iota
	LacksCommand
	// HasOwnPath is for a command that is looked up on a PATH from the spec.
	HasOwnPath
	// PathsCollide is for a mount or a working directory where the image has a file that matters.
	PathsCollide
)

// FitOf goes by the spec alone.
func FitOf(c *corev1.Container) Fit {
	needed := []string{Program}
	if len(c.Command) > 0 {
		links, fit := linksFor(c)
		if fit != Fits {
			return fit
		}
		needed = append(needed, links...)
	}
	// The runtime cannot make a directory where the image has a file.
	if isOrIsUnderFile(c.WorkingDir) {
		return PathsCollide
	}
	for _, mount := range c.VolumeMounts {
		hides := func(file string) bool { return isWithin(file, mount.MountPath) }
		if isOrIsUnderFile(mount.MountPath) || slices.ContainsFunc(needed, hides) {
			return PathsCollide
		}
	}
	return Fits
}

// linksFor returns each place where the runtime may look for the container's command.
func linksFor(c *corev1.Container) (links []string, fit Fit) {
	switch program := c.Command[0]; {
	case path.IsAbs(program):
		links = []string{path.Clean(program)}
	case strings.Contains(program, "/"):
		links = []string{path.Join("/", c.WorkingDir, program)}
	case slices.ContainsFunc(c.Env, func(variable corev1.EnvVar) bool { return variable.Name == "PATH" }):
		return nil, HasOwnPath
	default:
		for dir := range strings.SplitSeq(Path, ":") {
			links = append(links, path.Join(dir, program))
		}
	}
	if _, found := slices.BinarySearch(Links(), links[0]); !found {
		return nil, LacksCommand
	}
	return links, Fits
}

func isOrIsUnderFile(dir string) bool {
	for dir = path.Join("/", dir); dir != "/"; dir = path.Dir(dir) {
		if _, found := slices.BinarySearch(Links(), dir); found || dir == Program {
			return true
		}
	}
	return false
}

func isWithin(file, dir string) bool {
	return strings.HasPrefix(file, strings.TrimSuffix(path.Join("/", dir), "/")+"/")
}
