package supervisor

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// isShielded reports whether the kernel would keep sig from a child that stood in our place, and may have work to finish.
// Where /proc does not say, the answer is no.
func isShielded(pid int, sig syscall.Signal) bool {
	if os.Getpid() != 1 || !procIsOurs() {
		return false
	}
	status := readStatus(pid)
	onlyIdles := status["Name"] == "sleep" || status["Name"] == "tail"
	if status["SigCgt"] == "" || status.has("SigCgt", sig) || onlyIdles || sig == unix.SIGKILL {
		return false
	}
	if !status.isAsleep() {
		return true
	}
	// A program may block a signal in order to fetch it. But any program blocks them all for a moment while it forks.
	if status.has("SigBlk", sig) {
		again := readStatus(pid)
		return !again.isAsleep() || !again.has("SigBlk", sig)
	}
	// The signals that sigtimedwait is waiting for, as in tini, do not show as blocked.
	call, err := readAsOwner(procFile(pid, "syscall"), status)
	if err != nil {
		return strings.HasSuffix(status["Name"], "sh")
	}
	return !strings.HasPrefix(string(call), strconv.Itoa(unix.SYS_RT_SIGTIMEDWAIT)+" ")
}

// processStatus holds the fields of /proc/PID/status, each cut to its first word.
type processStatus map[string]string

func readStatus(pid int) processStatus {
	text, _ := os.ReadFile(procFile(pid, "status"))
	status := processStatus{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		status[key], _, _ = strings.Cut(value, "\t")
	}
	return status
}

func (s processStatus) isAsleep() bool { return strings.HasPrefix(s["State"], "S") }

func (s processStatus) has(set string, sig syscall.Signal) bool {
	mask, _ := strconv.ParseUint(s[set], 16, 64)
	return mask>>(sig-1)&1 == 1
}

// readAsOwner is for a file that only the process's own user may read. If the child could become that user, so can we.
func readAsOwner(path string, status processStatus) ([]byte, error) {
	user, _ := strconv.Atoi(status["Uid"])
	group, _ := strconv.Atoi(status["Gid"])
	if user == os.Geteuid() && group == os.Getegid() {
		return os.ReadFile(path)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_, _ = unix.Setfsgid(group), unix.Setfsuid(user) // the read fails if these have
	defer func() {
		_, _ = unix.Setfsuid(os.Geteuid()), unix.Setfsgid(os.Getegid())
		unlockOwnFiles()
	}()
	return os.ReadFile(path)
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }
