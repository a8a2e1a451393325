package supervisor

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans matters when we are not PID 1, as under shareProcessNamespace.
func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func unblockSignals() {
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
}

// procIsOurs is false if /proc is missing, or numbers the processes of another namespace.
func procIsOurs() bool {
	link, _ := os.Readlink("/proc/self")
	return link == strconv.Itoa(os.Getpid())
}

// children scans /proc, since not every kernel is built with /proc/PID/task/TID/children.
func children() []int {
	if !procIsOurs() {
		return nil
	}
	self := strconv.Itoa(os.Getpid())
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// The line reads "PID (name) state PPID ...", and the name may hold anything.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) > 1 && string(fields[1]) == self {
			pids = append(pids, pid)
		}
	}
	return pids
}

// killAsOwner signals a process that has changed its user, when we lack CAP_KILL. If the child could
// become that user, so can we, and a process may always signal one of its own user.
func killAsOwner(pid int, sig syscall.Signal) error {
	owner, err := strconv.Atoi(readStatus(max(pid, -pid))["Uid"])
	if err != nil {
		return unix.EPERM
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	self := unix.Geteuid()
	if setThreadUser(owner) != 0 {
		return unix.EPERM
	}
	err = unix.Kill(pid, sig)
	_ = setThreadUser(self) // cannot fail: it is still our saved user
	unlockOwnFiles()
	return err
}

// setThreadUser is a raw call, because the library's would change every thread.
func setThreadUser(effective int) syscall.Errno {
	const unchanged = ^uintptr(0)
	_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(effective), unchanged)
	return errno
}

// unlockOwnFiles undoes what a change of user does to /proc/1/fd, through which hooks write to the container's log.
func unlockOwnFiles() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) }
