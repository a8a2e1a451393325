package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/initd/internal/prestop"
)

// timeout only bounds a failure.
const timeout = time.Minute

// otherUser owns no file and no process on this machine.
const otherUser = 54321

var (
	// programs holds links to the test binary, which plays initd so that the race detector sees it.
	programs string
	// built is an initd of the Makefile's, to test in its place. Only that has the entry point in assembly.
	built = os.Getenv("TEST_INITD")
	// isolated is set if the tests have a network namespace of their own, and so may make more.
	isolated = os.Getenv("TEST_ISOLATED") != ""
)

func TestMain(m *testing.M) {
	name := filepath.Base(os.Args[0])
	switch name {
	case "initd", "linkerd-await", "scuttle", prestop.HolderName:
		main()
	case "mount-proc":
		check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		check(unix.Mount("proc", "/proc", "proc", 0, ""))
		check(syscall.Exec(os.Args[1], os.Args[1:], os.Environ()))
	case "mount-hosts":
		check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		check(unix.Mount(os.Getenv("TEST_HOSTS"), "/etc/hosts", "", unix.MS_BIND, ""))
		check(syscall.Exec(os.Args[1], os.Args[1:], os.Environ()))
	case "drop-cap-kill":
		runtime.LockOSThread()
		check(unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_KILL, 0, 0, 0))
		check(syscall.Exec(os.Args[1], os.Args[1:], os.Environ()))
	case "change-user":
		check(syscall.Setuid(otherUser))
		check(syscall.Exec(os.Args[1], os.Args[1:], os.Environ()))
	case "block-signals":
		signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGUSR2)
		runtime.LockOSThread()
		check(unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{Val: [16]uint64{1<<(unix.SIGUSR1-1) | 1<<(unix.SIGTERM-1)}}, nil))
		check(syscall.Exec(os.Args[1], os.Args[1:], os.Environ()))
	}
	if isolated {
		raiseLoopback()
	} else if code, ok := runIsolated(); ok {
		os.Exit(code)
	}

	self, err := os.Executable()
	check(err)
	programs, err = os.MkdirTemp("", "initd-test")
	check(err)
	defer os.RemoveAll(programs)
	for _, name := range []string{"initd", "linkerd-await", "scuttle"} {
		check(os.Symlink(cmp.Or(built, self), program(name)))
	}
	for _, name := range []string{"mount-proc", "mount-hosts", "drop-cap-kill", "change-user", "block-signals"} {
		check(os.Symlink(self, program(name)))
	}
	m.Run()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func program(name string) string { return filepath.Join(programs, name) }

// runIsolated keeps the tests away from whatever listens on this machine's port 4290.
func runIsolated() (code int, ok bool) {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), "TEST_ISOLATED=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if cmd.Start() != nil {
		return 0, false
	}
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode(), cmd.ProcessState.ExitCode() != exitNoPrivilege
}

// exitNoPrivilege is for systems that hand out user namespaces, but no capabilities in them.
const exitNoPrivilege = 77

func raiseLoopback() {
	socket, _ := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	request, _ := unix.NewIfreq("lo")
	request.SetUint16(unix.IFF_UP)
	if unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request) != nil {
		os.Exit(exitNoPrivilege)
	}
}

func needNamespaces(t *testing.T) {
	t.Helper()
	if !isolated && os.Getenv("CI") != "" {
		t.Fatal("cannot create namespaces")
	} else if !isolated {
		t.Skip("needs root, or unprivileged user namespaces")
	}
}

// needUsers is for tests that become another user, which a user namespace of one does not allow.
func needUsers(t *testing.T) {
	t.Helper()
	users, _ := os.ReadFile("/proc/self/uid_map")
	if os.Geteuid() == 0 && !bytes.HasSuffix(users, []byte(" 1\n")) {
		return
	}
	if os.Getenv("CI") != "" {
		t.Fatal("cannot become another user")
	}
	t.Skip("needs root")
}

// process is a running program. Its child talks to the test in lines.
type process struct {
	*testing.T
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	stdout  *bufio.Reader
	stderr  bytes.Buffer
	address string
}

var lastPort atomic.Int32

// freePort stays below the ephemeral range, where no connection can take it before initd does.
func freePort() string {
	for {
		port := strconv.Itoa(20000 + int(lastPort.Add(1)))
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			check(listener.Close())
			return port
		}
	}
}

func prepare(t *testing.T, argv ...string) *process {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	t.Cleanup(cancel)
	port := freePort()
	p := &process{T: t, cmd: exec.CommandContext(ctx, argv[0], argv[1:]...), address: "127.0.0.1:" + port}
	p.cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0 halt_on_error=1", "INITD_HOST=127.0.0.1", "INITD_PORT="+port,
		"INITD_OWN_NETWORK=true")
	p.cmd.WaitDelay = time.Second
	return p
}

// supervise prepares `initd FLAGS -- sh -c SCRIPT`.
func supervise(t *testing.T, script string, flags ...string) *process {
	return prepare(t, append(append([]string{program("initd")}, flags...), "--", "sh", "-c", script)...)
}

func (p *process) with(variables ...string) *process {
	p.cmd.Env = append(p.cmd.Env, variables...)
	return p
}

// under has one of the helper programs set the scene and then exec the command.
func (p *process) under(helper string) *process {
	p.cmd.Path, p.cmd.Args = program(helper), append([]string{program(helper)}, p.cmd.Args...)
	return p
}

// asPID1 makes the process a container: whatever it leaves behind ends with it.
func (p *process) asPID1() *process {
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS}
	return p.under("mount-proc")
}

func (p *process) start() *process {
	p.Helper()
	// Pipes of our own, because Wait would close those of exec.Cmd under a child that is still reading.
	stdinRead, stdin, err := os.Pipe()
	check(err)
	stdout, stdoutWrite, err := os.Pipe()
	check(err)
	p.cmd.Stdin, p.cmd.Stdout = stdinRead, stdoutWrite
	if p.cmd.Stderr == nil {
		p.cmd.Stderr = &p.stderr
	}
	check(p.cmd.Start())
	check(errors.Join(stdinRead.Close(), stdoutWrite.Close(), stdout.SetReadDeadline(time.Now().Add(timeout))))
	p.stdin, p.stdout = stdin, bufio.NewReader(stdout)
	p.Cleanup(func() {
		// It must be gone before its directory is removed, or it might write a tombstone there.
		_ = p.cmd.Process.Kill()
		_, _ = p.cmd.Process.Wait()
		_ = stdin.Close()
		_ = stdout.Close()
	})
	return p
}

func (p *process) line() string {
	p.Helper()
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		p.Fatalf("reading a line: %v", err)
	}
	return strings.TrimSuffix(line, "\n")
}

func (p *process) says(want string) *process {
	p.Helper()
	if got := p.line(); got != want {
		p.Fatalf("the child said %q, want %q", got, want)
	}
	return p
}

func (p *process) tell() *process {
	fmt.Fprintln(p.stdin)
	return p
}

func (p *process) signal(sig syscall.Signal) *process {
	check(p.cmd.Process.Signal(sig))
	return p
}

// exits returns what was written to stderr.
func (p *process) exits(want int) string {
	p.Helper()
	_ = p.cmd.Wait()
	if got := p.cmd.ProcessState.ExitCode(); got != want {
		p.Fatalf("ended with %v, want exit code %d; stderr:\n%s", p.cmd.ProcessState, want, &p.stderr)
	}
	return p.stderr.String()
}

// leavesNothing demands that every process which held the child's stdout is gone, with no more to say.
func (p *process) leavesNothing() {
	p.Helper()
	if rest, err := io.ReadAll(p.stdout); err != nil || len(rest) > 0 {
		p.Fatalf("left over: %q, %v", rest, err)
	}
}

func eventually(t *testing.T, attempt func() error) {
	t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(5 * time.Millisecond) {
		if err := attempt(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func contains(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("want %q in %q", want, text)
	}
}

// inBothRoles runs test with initd as PID 1 of a new namespace, and as a subreaper.
func inBothRoles(t *testing.T, name string, test func(t *testing.T, start func(script string, flags ...string) *process)) {
	t.Run(name+"/subreaper", func(t *testing.T) {
		t.Parallel()
		test(t, func(script string, flags ...string) *process { return supervise(t, script, flags...).start() })
	})
	t.Run(name+"/PID 1", func(t *testing.T) {
		needNamespaces(t)
		t.Parallel()
		test(t, func(script string, flags ...string) *process {
			return supervise(t, script, flags...).asPID1().start()
		})
	})
}

// idle keeps a shell alive, and able to run its traps, for as long as initd is.
const idle = `; echo ready; while kill -0 $PPID 2>/dev/null; do sleep 0.02; done`
