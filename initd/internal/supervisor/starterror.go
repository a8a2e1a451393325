package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
)

// The exit codes of a container whose command does not start.
const (
	// runtimeFoundNothing is for a program that is missing, or not executable.
	runtimeFoundNothing = 128
	// runtimeCannotExec is for one that the kernel refuses, such as a script whose interpreter is missing.
	runtimeCannotExec = 1
)

// ReportStartError returns the exit code for an error from Start or Exec. That is a shell's, unless there is
// a file for the container's termination message. Then it reports the error as the container runtime would.
func ReportStartError(err error, messageFile string) (exitCode int) {
	switch {
	case messageFile == "":
		return shellExitCode(err)
	case !isLookupError(err):
		return runtimeCannotExec
	}
	_ = os.WriteFile(messageFile, []byte("initd: "+err.Error()), 0o644) // stderr gets it in any case
	return runtimeFoundNothing
}

func shellExitCode(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// lookupError leaves out the program's name, which the caller adds.
type lookupError struct{ cause error }

func (e lookupError) Error() string { return e.cause.Error() }
func (e lookupError) Unwrap() error { return e.cause }

func isLookupError(err error) bool { return errors.As(err, new(lookupError)) }

func lookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) { // whoever put "." on PATH meant it
		return "", lookupError{errors.Unwrap(err)}
	}
	return path, nil
}
