package supervisor

import "golang.org/x/sys/unix"

// terminal is the controlling terminal, which the child borrows so that it can read from it and
// receive Ctrl-C.
type terminal struct {
	fd   int
	held bool
}

// findTerminal ignores a terminal of which we are not the foreground: it is not ours to lend.
func findTerminal() terminal {
	for fd := range 3 {
		if group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil && group == unix.Getpgrp() {
			return terminal{fd: fd, held: true}
		}
	}
	return terminal{}
}

func (t terminal) reclaim() {
	if t.held {
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, unix.Getpgrp())
	}
}
