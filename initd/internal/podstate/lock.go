package podstate

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Other containers can write to the directory, so we follow no link, and wait for no pipe.
const openFlags = unix.O_CLOEXEC | unix.O_NOFOLLOW | unix.O_NONBLOCK

// claimText is the content of a file that counts only while it is locked. The initd of a swapped image may leave its files empty.
const claimText = "lastcall: true while locked\n"

// Claim creates path anew, and locks it for as long as the descriptor is open in any process. The kernel
// ends the claim however those die. It is a bare descriptor, because an os.File would unlock when it is collected.
func Claim(path string) (fd int, err error) {
	// Locked under another name first, so that nobody sees it new and yet free.
	temporary := fmt.Sprintf("%s.%d", path, time.Now().UnixNano())
	fd, err = unix.Open(temporary, openFlags|unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o644)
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
	if _, err := unix.Write(fd, []byte(claimText)); err != nil {
		return err
	}
	// The time tells one claim from the next, and the kernel's own is too coarse for that.
	if err := os.Chtimes(from, time.Time{}, time.Now()); err != nil {
		return err
	}
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return err
	}
	return unix.Rename(from, to)
}

// lock is the zero value if there is no such file.
type lock struct {
	takenAt time.Time
	held    bool
	isClaim bool
}

func (l lock) wasTaken() bool { return !l.takenAt.IsZero() }

// checkLock never blocks, since a blocked call would tie up a thread.
func checkLock(path string) lock {
	fd, err := unix.Open(path, openFlags|unix.O_RDONLY, 0)
	if err != nil {
		return lock{}
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil {
		return lock{}
	}
	var text [len(claimText)]byte
	_, _ = unix.Pread(fd, text[:], 0)
	l := lock{takenAt: time.Unix(info.Mtim.Unix()), isClaim: string(text[:]) == claimText}

	// We try a shared lock, so that two readers cannot take each other for the holder. But an initd that leaves its file
	// empty holds only a shared lock itself. To miss that would stop a proxy under a container that still runs.
	trial := unix.LOCK_EX
	if l.isClaim {
		trial = unix.LOCK_SH
	}
	l.held = errors.Is(unix.Flock(fd, trial|unix.LOCK_NB), unix.EWOULDBLOCK)
	return l
}

// ReadyFile is how a sidecar tells the held containers to start. It is not safe for concurrent use.
type ReadyFile struct {
	Path string
	// claim is the descriptor of the lock, or 0.
	claim int
}

// Claim marks the sidecar ready for as long as this process lives.
func (f *ReadyFile) Claim() (err error) {
	f.Withdraw()
	f.claim, err = Claim(f.Path)
	return err
}

// Leave marks it ready for good. That is for a sidecar that will not be back once it has ended.
func (f *ReadyFile) Leave() error {
	f.Withdraw()
	// Exclusive, so that it follows no link that another container has left there.
	file, err := os.OpenFile(f.Path, os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	return file.Close()
}

// Withdraw has the held containers wait again.
func (f *ReadyFile) Withdraw() {
	_ = os.Remove(f.Path) // at worst the workload is not held
	if f.claim != 0 {
		_ = unix.Close(f.claim)
		f.claim = 0
	}
}

// isReady is true of any file, except a claim whose holder has died. Leave writes an empty one, and so may a user.
func isReady(path string) bool {
	claim := checkLock(path)
	if claim.wasTaken() {
		return claim.held || !claim.isClaim
	}
	info, err := os.Lstat(path)
	return err == nil && info.Size() != int64(len(claimText)) // one that we cannot open, and not a claim that has just appeared
}
