// Package lean keeps initd small, whatever the size of the node. Import it for that effect.
//
// By the time any code runs, the runtime has set memory aside for each core, and it never gives that
// back. So initd starts itself again with GOMAXPROCS=1. This happens in init, in a package that needs
// little and so comes early, to avoid initialising gRPC twice.
//
// The container's GOMAXPROCS, GOGC, GOMEMLIMIT and GODEBUG are meant for the child, and reach it unchanged.
package lean

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// childProcs carries the container's own GOMAXPROCS across the restart: "=4", or "unset".
const childProcs = "INITD_CHILD_GOMAXPROCS"

func init() {
	if os.Getenv(childProcs) == "" && runtime.GOMAXPROCS(0) > 1 {
		restart()
	}
	if theirs := os.Getenv(childProcs); theirs != "" {
		if theirs[0] == '=' {
			_ = os.Setenv("GOMAXPROCS", theirs[1:])
		} else {
			_ = os.Unsetenv("GOMAXPROCS")
		}
		_ = os.Unsetenv(childProcs)
	}
	revealVariables()
	runtime.GOMAXPROCS(1) // this also stops the runtime from polling the cgroup's CPU limit
}

// restart returns only if it fails, and then we merely stay larger.
func restart() {
	theirs := "unset"
	if value, set := os.LookupEnv("GOMAXPROCS"); set {
		theirs = "=" + value
	}
	_ = os.Setenv(childProcs, theirs)
	_ = os.Setenv("GOMAXPROCS", "1")
	if self, err := os.Executable(); err == nil {
		_ = syscall.Exec(self, os.Args, os.Environ())
	}
}

// The Go runtime reads GOMEMLIMIT and GODEBUG before any Go code runs, and dies of a value such as 512Mi.
// They are meant for the child. So the Makefile has the linker start initd at initd_entry, in the assembly
// files beside this one, which hides them by overwriting the first letter of their names with hiddenG.
const hiddenG = "\x01"

func isHidden(variable string) bool {
	return strings.HasPrefix(variable, hiddenG+"OMEMLIM") || strings.HasPrefix(variable, hiddenG+"ODEBUG=")
}

// revealVariables builds the environment anew, to keep its order.
func revealVariables() {
	environment := os.Environ()
	if !slices.ContainsFunc(environment, isHidden) {
		return
	}
	os.Clearenv()
	for _, variable := range environment {
		if isHidden(variable) {
			variable = "G" + variable[len(hiddenG):]
		}
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value) // fails only for an empty name
	}
}
