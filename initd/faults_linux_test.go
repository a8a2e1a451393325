package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/internal/client"
)

func TestAtTheProcessLimit(t *testing.T) {
	needUsers(t) // the limit does not apply to root
	dir, err := os.MkdirTemp("", "initd-copy")
	check(err)
	defer os.RemoveAll(dir)
	check(os.Chmod(dir, 0o755))
	prepare(t, program("initd"), "install", dir).start().exits(0)

	for range 10 {
		// The child lowers initd's limit as its first act, and needs no process of its own after that.
		p := prepare(t, dir+"/initd", "--annotations-file="+dir+"/annotations", "--termination-log=/dev/null", "--",
			"sh", "-c", "prlimit --nproc=1 --pid $PPID && echo ready; read go").with(inPod...)
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: otherUser, Gid: otherUser}}
		p.start().says("ready").listening()
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for range 10 {
					_, _ = client.Status(t.Context(), p.address)
					_ = p.cmd.Process.Signal(syscall.SIGWINCH)
				}
			})
		}
		callers.Wait()
		p.kill(time.Hour).exits(0)
	}
}

func TestAFullLogPipeHoldsNothingUp(t *testing.T) {
	unread, stderr, err := os.Pipe()
	check(err)
	defer unread.Close()
	defer stderr.Close()
	size, err := unix.FcntlInt(stderr.Fd(), unix.F_GETPIPE_SZ, 0)
	check(err)
	_, err = stderr.Write(make([]byte, size))
	check(err)

	p := supervise(t, crashesOnce(t, "true", "trap '' TERM"+idle), "--restart", "--public-keys=rubbish")
	p.cmd.Stderr = stderr
	p.start().says("ready").kill(50 * time.Millisecond).exits(0)
}

func TestASignalAsTheChildStartsIsForwarded(t *testing.T) {
	inBothRoles(t, "every time", func(_ *testing.T, start starter) {
		for range 25 {
			for _, sig := range []string{"WINCH", "USR2", "64"} {
				start(fmt.Sprintf(`trap 'exit 9' %s; kill -%[1]s $PPID; for i in $(seq 2000); do sleep 0.01; done`, sig)).exits(9)
			}
		}
	})
}

func TestAChildThatChangesItsUserIsSignalledWithoutCapKill(t *testing.T) {
	needUsers(t)
	const script = `trap 'echo HUP' HUP; trap 'echo TERM; exit' TERM; echo ready; while [ -e /proc/$PPID ]; do sleep 0.02; done`
	for _, group := range []string{"--signal-group=false", "--signal-group"} {
		p := prepare(t, program("initd"), group, "--", program("change-user"), "/bin/sh", "-c", script).under("drop-cap-kill").start().says(
			"ready")
		p.signal(syscall.SIGHUP).says("HUP").kill(time.Hour).says("TERM").exits(0)
	}
}

func TestAChangeThatInotifyMissesIsFound(t *testing.T) {
	t.Parallel()
	watched, elsewhere := t.TempDir(), t.TempDir()
	publish(elsewhere, "")
	check(os.Symlink(elsewhere+"/annotations", watched+"/annotations"))
	p := supervise(t, "true"+idle, "--annotations-file="+watched+"/annotations").with(inPod...).start().says("ready").isRunning()
	eventually(t, func() error {
		watches, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", p.cmd.Process.Pid))
		for _, watch := range watches {
			if info, _ := os.ReadFile(watch); strings.Contains(string(info), "inotify wd:") {
				return nil
			}
		}
		return fmt.Errorf("no watch among %q", watches)
	})
	p.isRunning()
	publish(elsewhere, fmt.Sprintf("lastcall.dev/stop=%q", tokenFor("uid", time.Hour)))
	contains(t, p.exits(0), "token in lastcall.dev/stop")
}

func TestLoopbackIsTrustedOnlyWhereItIsSurelyThePods(t *testing.T) {
	needNamespaces(t)
	for name, tc := range map[string]struct {
		hosts, ownNetwork string
		want              codes.Code
	}{
		"the pod network":          {"# Kubernetes-managed hosts file.\n", "false", codes.OK},
		"the host network":         {"# Kubernetes-managed hosts file (host network).\n", "true", codes.Unauthenticated},
		"the pod's own hosts file": {"127.0.0.1 localhost\n", "false", codes.Unauthenticated},
		"the same, and a flag":     {"127.0.0.1 localhost\n", "true", codes.OK},
	} {
		hosts := filepath.Join(t.TempDir(), "hosts")
		check(os.WriteFile(hosts, []byte(tc.hosts), 0o600))
		p := supervise(t, "read go", "--own-network="+tc.ownNetwork).under("mount-hosts").with("TEST_HOSTS="+hosts,
			"KUBERNETES_SERVICE_HOST=127.0.0.1")
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
		if _, err := client.Status(t.Context(), p.start().listening().address); status.Code(err) != tc.want {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
		p.tell().exits(0)
	}
}

func TestLocalhostIsFoundWithNoHostsFile(t *testing.T) {
	needNamespaces(t)
	hosts := filepath.Join(t.TempDir(), "hosts")
	check(os.WriteFile(hosts, nil, 0o600))
	sidecar := supervise(t, "true"+idle, "--port=4290")
	sidecar.address = "127.0.0.1:4290"
	sidecar.start().says("ready").listening()

	workload := prepare(t, program("initd"), "await", "--url=tcp://localhost:4290", "--shutdown", "--", "true").
		under("mount-hosts").with("TEST_HOSTS=" + hosts)
	workload.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	workload.start().exits(0)
	sidecar.exits(0)
}
