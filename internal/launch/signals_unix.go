//go:build unix

package launch

import (
	"syscall"

	"golang.org/x/sys/unix"
)

var neverForwarded = []syscall.Signal{
	unix.SIGKILL, unix.SIGSTOP, // cannot be caught
	unix.SIGCHLD, unix.SIGPIPE, unix.SIGTTIN, unix.SIGTTOU, // concern initd itself
	unix.SIGURG, unix.SIGPROF, 32, 33, 34, // belong to the Go runtime, or to libc
}

func signalNamed(name string) syscall.Signal { return unix.SignalNum(name) }
