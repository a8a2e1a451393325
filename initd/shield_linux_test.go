package main

import (
	"bufio"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// isShielded starts a script under an initd that is PID 1, has it told to stop, and returns once initd has withheld the signal.
func isShielded(t *testing.T, script string, stop func(*process)) *process {
	p := supervise(t, script).asPID1()
	log, stderr, err := os.Pipe()
	check(err)
	t.Cleanup(func() { _, _ = log.Close(), stderr.Close() })
	check(log.SetReadDeadline(time.Now().Add(timeout)))
	p.cmd.Stderr = stderr
	stop(p.start().says("ready"))
	for lines := bufio.NewScanner(log); !strings.Contains(lines.Text(), "no handler"); {
		if !lines.Scan() {
			t.Fatal("initd did not withhold the signal: ", lines.Err())
		}
	}
	go io.Copy(io.Discard, log) //nolint:errcheck // it ends with the test
	return p
}

func TestAStopSignalArrivesOnlyWhereTheKernelWouldDeliverIt(t *testing.T) {
	needNamespaces(t)
	t.Parallel()
	const flushes = `echo ready; read go; echo flushed`
	for how, stop := range map[string]func(*process){
		"a call":      func(p *process) { p.kill(time.Hour) },
		"the kubelet": func(p *process) { p.signal(syscall.SIGTERM) },
	} {
		t.Run("a script with no handler finishes, after "+how, func(t *testing.T) {
			isShielded(t, flushes, stop).tell().says("flushed").exits(0)
		})
		t.Run("a handler that comes late gets the signal of "+how, func(t *testing.T) {
			isShielded(t, `echo ready; read go; trap 'echo TERM; exit' TERM; while sleep 0.02; do :; done`, stop).
				tell().says("TERM").exits(0)
		})
	}

	pid1 := func(script string, flags ...string) *process {
		return supervise(t, script, flags...).asPID1().start().says("ready")
	}
	t.Run("it is killed after its grace", func(*testing.T) {
		p := pid1(flushes).kill(50 * time.Millisecond)
		p.exits(0)
		p.leavesNothing()
	})
	t.Run("a program that only idles ends at once", func(*testing.T) {
		pid1(`echo ready; exec sleep 1000`).kill(time.Hour).exits(0)
		pid1(`echo ready; exec tail -f /dev/null`).kill(time.Hour).exits(0)
	})
	t.Run("so does one whose profile says how to stop it", func(*testing.T) {
		pid1(flushes, "--always-signal").kill(time.Hour).exits(0)
		pid1(flushes, "--signal-group").kill(time.Hour).exits(0)
	})
}
