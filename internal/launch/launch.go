// Package launch describes how initd is started. Each of its commands has one type, which turns into
// flags or variables and back. Whoever writes or reads such a command line goes through these types.
package launch

import (
	"errors"
	"path"
	"slices"
)

// The words that select one of initd's other commands. With none of them, initd runs a sidecar.
const (
	AwaitCommand   = "await"
	InstallCommand = "install"
	PreStopCommand = "prestop"
	RescueCommand  = "rescue"
)

// Help is the error for --help. Its text is the help.
type Help string

func (h Help) Error() string { return string(h) }

// RunsInitd reports whether a command line starts initd, wherever that is kept.
func RunsInitd(command []string) bool {
	return len(command) > 0 && path.Base(command[0]) == "initd"
}

// Split parts a command line that starts initd into initd's arguments and the child's command.
// Any other command line is all child.
func Split(command []string) (args, child []string) {
	if !RunsInitd(command) {
		return nil, command
	}
	if dashes := slices.Index(command, "--"); dashes > 0 {
		return command[1:dashes], command[dashes+1:]
	}
	return command[1:], nil
}

// startErrorUsage is the help for a flag that two commands have.
const startErrorUsage = "if the command cannot be found, write the cause here and exit 128, as a container runtime does"

// Install is `initd install`.
type Install struct {
	// Directory gets a copy of initd.
	Directory string
}

// Args returns what follows the program's name.
func (i Install) Args() []string { return []string{InstallCommand, i.Directory} }

// ParseInstall reads what follows the word "install".
func ParseInstall(args []string) (Install, error) {
	rest, err := newFlagSet("Usage: initd install DIR", "").parse(args)
	if err != nil {
		return Install{}, err
	}
	if len(rest) != 1 {
		return Install{}, errors.New("install needs one directory")
	}
	return Install{Directory: rest[0]}, nil
}
