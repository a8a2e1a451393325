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
	programs := append(profile.ServerPrograms(), "sh", "ash", "bash", "dash", "env", installation.InitdInImage)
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

// maxSearchPath is how many directories of a PATH we compare with the mounts. A longer one could hide anything.
const maxSearchPath = 256

// Fit is whether a container is sure to run the exit image's own program, if it runs any.
type Fit uint8

// Each but Fits is a reason why it is not.
const (
	Fits Fit = iota
	LacksCommand
	// Hidden is for a mount over a file of the image, or over a place where the runtime looks for the command.
	Hidden
)

// FitOf checks only that the command cannot lead to another program. A rehearsal then proves that ours starts.
func FitOf(c *corev1.Container) Fit {
	needed := []string{Program}
	if len(c.Command) > 0 {
		program := c.Command[0]
		dirs := []string{"/"}
		if !strings.Contains(program, "/") {
			dirs = searchPath(c)
		} else if !path.IsAbs(program) {
			dirs[0] = path.Join("/", c.WorkingDir)
		}
		if _, found := slices.BinarySearch(Links(), path.Join(dirs[0], program)); !found {
			return LacksCommand
		}
		if len(dirs) > maxSearchPath {
			return Hidden
		}
		for _, dir := range dirs {
			needed = append(needed, path.Join(dir, program))
		}
	}
	for _, mount := range c.VolumeMounts {
		at := path.Join("/", mount.MountPath)
		covers := func(file string) bool { return isWithin(file, at) }
		liesIn := func(file string) bool { return isWithin(at, file) }
		if slices.ContainsFunc(needed, covers) || liesIn(Program) || slices.ContainsFunc(Links(), liesIn) {
			return Hidden
		}
	}
	return Fits
}

// searchPath returns each directory where the runtime may look for a command, as far as the spec shows.
func searchPath(c *corev1.Container) (dirs []string) {
	dirs = strings.Split(Path, ":")
	for _, variable := range c.Env {
		if variable.Name == "PATH" {
			dirs = append(dirs, strings.Split(variable.Value, ":")...)
		}
	}
	return dirs
}

// RehearsalCommand is the container's own, unless a PATH that we cannot see may lead it to a real program in a volume.
// It then gets a flag that such a program refuses, and that ours ignores.
func RehearsalCommand(c *corev1.Container) []string {
	setsPath := slices.ContainsFunc(c.Env, func(variable corev1.EnvVar) bool { return variable.Name == "PATH" })
	if len(c.Command) == 0 || strings.Contains(c.Command[0], "/") || !setsPath && len(c.EnvFrom) == 0 {
		return c.Command
	}
	return slices.Insert(slices.Clone(c.Command), 1, "--lastcall-rehearsal")
}

// isWithin takes clean paths, and also reports true for the same one.
func isWithin(file, dir string) bool {
	rest, found := strings.CutPrefix(file, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}
