// Package lock lets one container tell whether a process of another is still there. The process holds
// a lock on a shared file, which the kernel releases however that process dies.
package lock

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Other containers can write to the directory, so we follow no link, and wait for no pipe.
const openFlags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NOFOLLOW | unix.O_NONBLOCK

// Take creates path anew, and locks it for as long as the descriptor is open in any process.
// That is a bare descriptor, because an os.File would unlock when it is collected.
func Take(path string) (fd int, err error) {
	// Locked under another name first, so that nobody sees it new and yet free.
	temporary := fmt.Sprintf("%s.%d", path, time.Now().UnixNano())
	fd, err = unix.Open(temporary, openFlags|unix.O_CREAT|unix.O_EXCL, 0o644)
	if err != nil {
		return 0, &os.PathError{Op: "create", Path: path, Err: err}
	}
	if err := lockAndRename(fd, temporary, path); err != nil {
		_ = unix.Close(fd)
		_ = unix.Unlink(temporary)
		return 0, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return fd, nil
}

func lockAndRename(fd int, from, to string) error {
	// The mode is set whatever the umask, because the reader is another user.
	if err := unix.Fchmod(fd, 0o644); err != nil {
		return err
	}
	if err := unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB); err != nil {
		return err
	}
	return unix.Rename(from, to)
}

// State is the zero value for a lock that was never taken.
type State struct {
	TakenAt time.Time
	Held    bool
}

// Check never blocks, since a blocked call would tie up a thread.
func Check(path string) State {
	fd, err := unix.Open(path, openFlags, 0)
	if err != nil {
		return State{}
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil {
		return State{}
	}
	held := errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
	return State{TakenAt: time.Unix(info.Mtim.Unix()), Held: held}
}
