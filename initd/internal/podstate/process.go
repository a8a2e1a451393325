package podstate

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// A workload that does not run under initd can hold no lock itself, and may kill whatever holds one for it.
// So it hands the sidecars its main process, as an open /proc/PID/stat. That shows from any PID namespace
// whether the process is there, and allows nothing else.
type process struct{ stat int }

func (p *process) isGone() bool {
	_, err := unix.Pread(p.stat, make([]byte, 1), 0)
	return errors.Is(err, unix.ESRCH)
}

func (p *process) close() { _ = unix.Close(p.stat) }

type message struct {
	container string
	process   *process
	// atStart is set if the process sent it itself, before it became the container's command.
	atStart bool
}

// Announce hands the process pid to the sidecars, as the main process of a run that is starting.
// The container is the one whose tombstone is path.
func Announce(path string, pid int) { handOver(path, pid, true) }

// HandOver does the same from a hook, in a run that may be ending.
func HandOver(path string, pid int) { handOver(path, pid, false) }

// handOver cannot fail: a sidecar that hears nothing goes by the locks, or waits.
func handOver(path string, pid int, atStart bool) {
	stat, err := unix.Open(procFile(pid, "stat"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(stat)
	dir, container := filepath.Split(path)
	entries, _ := os.ReadDir(filepath.Clean(dir))
	for _, entry := range entries {
		if entry.Type() == os.ModeSocket {
			send(filepath.Join(dir, entry.Name()), message{container, &process{stat}, atStart})
		}
	}
}

// MainProcess returns that of the caller's container, which is the oldest in its cgroup. It is not
// PID 1 if the pod shares a PID namespace.
func MainProcess() int {
	ours, _ := os.ReadFile("/proc/self/cgroup")
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		if theirs, _ := os.ReadFile(procFile(pid, "cgroup")); bytes.Equal(theirs, ours) {
			pids = append(pids, pid)
		}
	}
	return Oldest(pids)
}

// Oldest returns the process that started first, or 0 if all have gone.
func Oldest(pids []int) (oldest int) {
	if slices.Contains(pids, 1) {
		return 1
	}
	var first uint64
	for _, pid := range pids {
		started, ok := startTime(pid)
		if ok && (oldest == 0 || started < first || started == first && pid < oldest) {
			oldest, first = pid, started
		}
	}
	return oldest
}

// startTime is the 20th field after the process's name, which may hold anything.
func startTime(pid int) (ticks uint64, ok bool) {
	stat, _ := os.ReadFile(procFile(pid, "stat"))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 {
		return 0, false
	}
	ticks, err := strconv.ParseUint(string(fields[19]), 10, 64)
	return ticks, err == nil
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }
