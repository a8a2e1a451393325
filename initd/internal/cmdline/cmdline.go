// Package cmdline hides initd's arguments from other processes.
//
// They hold the child's command, and the names of the pod's containers. A script that looks for either
// with `pgrep -f` or `pkill -f` must find the child, and not initd.
package cmdline

import (
	"os"
	"strings"
	"unsafe"
)

// Copy returns os.Args in a form that outlasts Hide.
func Copy() []string {
	args := make([]string, len(os.Args))
	for i, arg := range os.Args {
		args[i] = strings.Clone(arg)
	}
	return args
}

// Hide leaves only the program's name. The strings of os.Args are the very memory that /proc/PID/cmdline shows.
func Hide() {
	for _, arg := range os.Args[1:] {
		clear(unsafe.Slice(unsafe.StringData(arg), len(arg)))
	}
}
