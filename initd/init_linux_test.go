package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/lastcall/lastcall/hack/doctable"
)

type starter = func(script string, flags ...string) *process

func TestInit(t *testing.T) {
	inBothRoles(t, "exit codes pass through in silence", func(t *testing.T, start starter) {
		for script, want := range map[string]int{"exit 0": 0, "exit 3": 3, "exit 255": 255, "kill -TERM $$": 143, "kill -KILL $$": 137} {
			p := start(script)
			if stderr := p.exits(want); stderr != "" {
				t.Errorf("%s: initd said %q", script, stderr)
			}
			p.leavesNothing()
		}
	})

	inBothRoles(t, "an instant exit is never missed", func(_ *testing.T, start starter) {
		for range 25 {
			start("exit 7").exits(7)
		}
	})

	inBothRoles(t, "a code can be mapped to 0", func(_ *testing.T, start starter) {
		start("kill -TERM $$", "--success-code=2,143").exits(0)
		start("exit 3", "--success-code=2,143").exits(3)
	})

	inBothRoles(t, "orphans are adopted and reaped", func(_ *testing.T, start starter) {
		start(`
			for i in $(seq 40); do orphans="$orphans $(sleep 1000 >/dev/null & echo $!)"; done
			for pid in $orphans; do [ "$(cut -d' ' -f4 /proc/$pid/stat)" = $PPID ] || exit 1; done
			kill $orphans
			for pid in $orphans; do while [ -e /proc/$pid ]; do sleep 0.01; done; done
			exit 5`).exits(5)
	})

	inBothRoles(t, "signals are forwarded", func(_ *testing.T, start starter) {
		p := start(`for s in HUP INT QUIT USR1 USR2 WINCH URG PIPE 40; do trap "echo $s" $s; done; trap 'exit 9' TERM` + idle).says(
			"ready").listening()
		p.signal(syscall.SIGURG).signal(syscall.SIGPIPE) // these are not, or the next line would show it
		for name, sig := range map[string]syscall.Signal{
			"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1,
			"USR2": syscall.SIGUSR2, "WINCH": syscall.SIGWINCH, "40": 40,
		} {
			p.signal(sig).says(name)
		}
		p.signal(syscall.SIGTERM).exits(9)
	})

	inBothRoles(t, "SIGTERM gets through a storm", func(_ *testing.T, start starter) {
		p := start(`trap '' USR1 HUP; trap 'exit 9' TERM` + idle).says("ready")
		storm := []syscall.Signal{syscall.SIGUSR1, syscall.SIGCHLD, syscall.SIGHUP, syscall.SIGURG}
		for i := range 20_000 {
			_ = p.cmd.Process.Signal(storm[i%len(storm)])
			if i == 10_000 {
				p.signal(syscall.SIGTERM)
			}
		}
		p.exits(9)
	})

	inBothRoles(t, "a signal is rewritten or dropped", func(_ *testing.T, start starter) {
		p := start(`trap 'exit 4' USR1`+idle, "--rewrite=sighup:0", "--rewrite=15:USR1").says("ready")
		p.signal(syscall.SIGHUP).signal(syscall.SIGTERM).exits(4)
	})

	inBothRoles(t, "the group is signalled, and drains", func(_ *testing.T, start starter) {
		p := start(`sh -c 'trap "read go; echo drained; exit" TERM; echo ready; while :; do sleep 0.02; done'; true`, "-g", "--drain=1h")
		p.says("ready").signal(syscall.SIGTERM).tell().says("drained").exits(143)
	})

	inBothRoles(t, "the drain is bounded", func(_ *testing.T, start starter) {
		start(`exec 3<&0; cat <&3 2>/dev/null & exit 6`, "--drain=50ms").exits(6)
	})

	inBothRoles(t, "SIGTERM is delayed, and other signals are not", func(_ *testing.T, start starter) {
		held := start(`trap 'exit 1' TERM; trap 'echo HUP' HUP; trap 'exit 2' USR1`+idle, "--term-delay=1h").says("ready").listening()
		held.signal(syscall.SIGTERM).signal(syscall.SIGHUP).says("HUP").signal(syscall.SIGUSR1).exits(2)
		start(`trap 'exit 1' TERM`+idle, "--term-delay=50ms").says("ready").signal(syscall.SIGTERM).exits(1)
	})
}

func TestTheChildStartsClean(t *testing.T) {
	p := prepare(t, program("initd"), "--", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").under("block-signals").start()
	ignored, err := strconv.ParseUint(strings.TrimPrefix(p.says("SigBlk:\t0000000000000000").line(), "SigIgn:\t"), 16, 64)
	// Job control and libc's own signals pass through as we got them: make leaves 32 ignored.
	const passedThrough = 1<<(syscall.SIGTSTP-1) | 1<<(syscall.SIGTTIN-1) | 1<<(syscall.SIGTTOU-1) | 0b111<<31
	p.exits(0)
	if err != nil || ignored&^passedThrough != 0 {
		t.Errorf("the child ignores signals %x: %v", ignored, err)
	}

	variables := []string{"GOMAXPROCS=7", "GOMAXPROCS=1", "GOMAXPROCS=", "GOMEMLIMIT=1GiB"}
	if built != "" {
		variables = append(variables, "GOMEMLIMIT=512Mi", "GODEBUG=cgocheck=2") // Go's runtime dies of either
	}
	for _, variable := range variables {
		p = prepare(t, program("initd"), "--", "env", "-0").with(variable, "LAST=one").start()
		if got, _ := io.ReadAll(p.stdout); string(got) != strings.Join(p.cmd.Environ(), "\x00")+"\x00" {
			t.Errorf("with %s, the environment changed", variable)
		}
		p.exits(0)
	}
}

func TestTheChildOwnsTheTerminal(t *testing.T) {
	p := supervise(t, `trap 'exit 8' INT; read word </dev/tty; echo "got $word"`+idle)
	terminal, err := pty.Start(p.cmd)
	check(err)
	defer terminal.Close()
	p.stdout = bufio.NewReader(terminal)
	fmt.Fprintln(terminal, "hello")
	p.says("hello\r").says("got hello\r").says("ready\r")
	fmt.Fprint(terminal, "\x03")
	p.exits(8)
}

func TestACommandThatCannotRun(t *testing.T) {
	notExecutable := filepath.Join(t.TempDir(), "data")
	check(os.WriteFile(notExecutable, nil, 0o600))
	for command, want := range map[string]int{"no-such-program": 127, "/no/such/path": 127, notExecutable: 126, t.TempDir(): 126} {
		contains(t, prepare(t, program("initd"), "--", command).start().exits(want), command)
	}
}

func TestABadFlagIsNamedInOneLine(t *testing.T) {
	for _, flag := range []string{
		"--bogus", "--grace=soon", "--grace=2h", "--port=0", "--port=99999", "--rewrite=TERM", "--rewrite=KILL:TERM", "--success-code=256",
		"--quit-url=localhost:80", "--trust-loopback=maybe", "--stop-after=[", `--stop-after=[{"name":"../x"}]`, "--drain=1\n2",
		"--stop-signal=SIGBOGUS", "--term-exit-code=-1", "--outlive=../x", "--outlive=main", "--pre-stop={}", `--pre-stop={"tcpSocket":{}}`,
		`--pre-stop={"exec":{"command":[]}}`, `--pre-stop={"sleep":{},"httpGet":{}}`,
	} {
		stderr := supervise(t, "echo ran", flag).start().exits(2)
		name, _, _ := strings.Cut(flag, "=")
		contains(t, stderr, name)
		if strings.Count(stderr, "\n") != 1 {
			t.Errorf("not one line: %q", stderr)
		}
	}
	contains(t, prepare(t, program("initd")).start().exits(2), "no command")
}

func TestNoFaultOfOursKeepsTheChildDown(t *testing.T) {
	p := supervise(t, "read go; exit 3", "--public-keys=rubbish", "--tombstone=/no/such/dir/proxy").with("INITD_GRACE=tcp://192.0.2.1:80")
	taken, err := net.Listen("tcp", p.address)
	check(err)
	defer taken.Close()
	stderr := p.start().tell().exits(3)
	for _, complaint := range []string{"cannot listen", "bad key", "INITD_GRACE", "cannot prepare the tombstone"} {
		contains(t, stderr, complaint)
	}
}

func TestInstall(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		prepare(t, program("initd"), "install", dir).start().exits(0)
	}
	version := prepare(t, program("initd"), "--version").start().line()
	prepare(t, filepath.Join(dir, "initd"), "--version").start().says(version).exits(0)
	contains(t, version, "initd ")
	contains(t, prepare(t, program("initd"), "install", "/no/such/dir").start().exits(1), "/no/such/dir")
}

func TestFlagsAreDocumented(t *testing.T) {
	for heading, args := range map[string][]string{"initd": {"--help"}, "initd await": {"await", "--help"}} {
		help, err := exec.Command(program("initd"), args...).Output()
		check(err)
		doctable.CheckDefaults(t, "configuration.md", heading, doctable.Flags(string(help)))
	}
}

func TestAnInjectedCommandFailsAsUnderTheRuntime(t *testing.T) {
	dir := t.TempDir()
	check(os.WriteFile(dir+"/data", nil, 0o600))
	check(os.WriteFile(dir+"/script", []byte("#!/no/such/interpreter\n"), 0o700))
	for _, role := range [][]string{{"--restart"}, {"await", "--no-wait"}, {"await", "--no-wait", "--tombstone=" + dir + "/main"}} {
		for command, cause := range map[string]string{"no-such-program": "not found", dir + "/data": "permission denied"} {
			file := filepath.Join(t.TempDir(), "message")
			argv := slices.Concat([]string{program("initd")}, role, []string{"--start-error-file=" + file, "--", command})
			prepare(t, argv...).start().exits(128)
			message, _ := os.ReadFile(file)
			contains(t, string(message), command)
			contains(t, string(message), cause)
		}
	}
	prepare(t, program("initd"), "await", "--no-wait", "--start-error-file="+dir+"/message", "--", dir+"/script").start().exits(1)
}

func TestOnlyTheChildShowsItsCommand(t *testing.T) {
	for _, role := range [][]string{{"--container=proxy"}, {"await", "--no-wait", "--tombstone=" + t.TempDir() + "/main"}} {
		const show = `tr -s '\0' </proc/$PPID/cmdline | tr '\0' '|'; echo; echo "$0"`
		prepare(t, slices.Concat([]string{program("initd")}, role, []string{"--", "sh", "-c", show, "its own"})...).start().
			says(program("initd") + "|").says("its own").exits(0)
	}
}
