package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/report"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

// terminationLog returns the flag for an empty one, and a way to read it.
func terminationLog(t *testing.T) (path, flag string, read func() string) {
	path = filepath.Join(t.TempDir(), "termination-log")
	check(os.WriteFile(path, nil, 0o600))
	return path, "--termination-log=" + path, func() string {
		content, err := os.ReadFile(path)
		check(err)
		return string(content)
	}
}

// crashesOnce runs first and exits 7. When it is started again it runs then.
func crashesOnce(t *testing.T, first, then string) string {
	return fmt.Sprintf("if mkdir %s/ran 2>/dev/null; then %s; exit 7; fi; %s", t.TempDir(), first, then)
}

func isRestarting(status *initdv1.StatusResponse) bool {
	return status.GetState() == initdv1.State_STATE_RESTARTING && status.GetChildPid() == 0
}

// inLongBackoff is true once the next start is most of a second away.
func inLongBackoff(status *initdv1.StatusResponse) bool {
	return isRestarting(status) && status.GetRestarts() >= 3
}

func TestRestart(t *testing.T) {
	inBothRoles(t, "a child that fails comes back and nothing is hidden", func(t *testing.T, start starter) {
		path, flag, message := terminationLog(t)
		p := start(crashesOnce(t, "true", "trap 'printf own >"+path+"; exit 3' TERM"+idle), "--restart", flag).says("ready")
		status := p.status(func(s *initdv1.StatusResponse) bool { return s.GetChildPid() != 0 })
		if status.GetRestarts() != 1 || status.GetLastExitCode() != 7 || status.GetState() != initdv1.State_STATE_RUNNING {
			t.Errorf("the status is %v", status)
		}
		log := p.kill(time.Hour).exits(0)
		contains(t, log, `"code":7`)
		contains(t, log, `"code":3`)
		if got, want := message(), "own\n"+(report.Report{Restarts: 1, LastCrash: 7, ExitCode: 3}).String()+"\n"; got != want {
			t.Errorf("the termination message is %q, want %q", got, want)
		}
	})

	inBothRoles(t, "what it left behind is gone first", func(t *testing.T, start starter) {
		pid := filepath.Join(t.TempDir(), "pid")
		leave := `setsid sh -c "trap '' TERM; sleep 1000 & echo \$! >` + pid + `; wait" & until [ -s ` + pid + ` ]; do sleep 0.01; done`
		start(crashesOnce(t, leave, `test ! -e /proc/$(cat `+pid+`) && echo clear`), "--restart").says("clear").exits(0)
	})

	inBothRoles(t, "a success stays down in silence", func(t *testing.T, start starter) {
		_, flag, message := terminationLog(t)
		for _, script := range []string{"echo ran", "echo ran; exit 2"} {
			p := start(script, "--restart", "--success-code=2", flag).says("ran")
			if said := p.exits(0) + message(); said != "" {
				t.Errorf("initd said %q", said)
			}
			p.leavesNothing()
		}
	})

	inBothRoles(t, "a child whose crash looks like a success comes back", func(t *testing.T, start starter) {
		script := fmt.Sprintf("if mkdir %s/ran 2>/dev/null; then exit 0; fi; trap exit TERM%s", t.TempDir(), idle)
		contains(t, start(script, "--restart", "--restart-on-zero").says("ready").kill(time.Hour).exits(0), "ended unasked")
	})

	inBothRoles(t, "a stop lands in a crash loop", func(t *testing.T, start starter) {
		_, flag, message := terminationLog(t)
		p := start("exit 7", "--restart", flag, `--pre-stop={"sleep":{"seconds":3600}}`)
		p.status(inLongBackoff)
		p.signal(syscall.SIGHUP).kill(time.Hour).exits(0)
		if got := report.Find(message()); got.Restarts < 3 || got.ExitCode != 7 || got.Killed {
			t.Errorf("the report is %+v", got)
		}
	})

	inBothRoles(t, "so does SIGTERM", func(_ *testing.T, start starter) {
		p := start("exit 7", "--restart")
		p.status(inLongBackoff)
		p.signal(syscall.SIGTERM).exits(7)
	})

	inBothRoles(t, "an exit that was asked for is no crash", func(_ *testing.T, start starter) {
		for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR2} {
			start(`trap 'exit 9' TERM INT QUIT USR2`+idle, "--restart", "--stop-signal=USR2").says("ready").signal(sig).exits(9)
		}
		start(`trap 'exit 9' HUP TERM`+idle, "--restart").says("ready").signal(syscall.SIGHUP).says("ready").kill(time.Hour).exits(0)
	})

	inBothRoles(t, "the second run starts as clean as the first", func(t *testing.T, start starter) {
		const signals = "grep -E '^Sig(Blk|Ign)' /proc/self/status | xargs"
		p := start(crashesOnce(t, signals, signals), "--restart")
		p.says(p.line()).exits(0)
	})

	inBothRoles(t, "the hold begins again", func(t *testing.T, start starter) {
		up := filepath.Join(t.TempDir(), "up")
		ready := readiness(t, launch.Probe{Exec: []string{"test", "-e", up}})
		script := crashesOnce(t, "touch "+up+"; read go; rm "+up, "trap exit TERM; read go; touch "+up+idle)
		p := start(script, "--restart", readinessFlag(ready))
		for _, want := range []bool{true, false, true} {
			eventually(t, func() error {
				if exists(ready.File) != want {
					return errors.New("the ready file does not follow the child")
				}
				return nil
			})
			p.tell()
		}
		p.kill(time.Hour).exits(0)
	})
}

func TestACommandThatCannotRunYetIsTriedAgain(t *testing.T) {
	command := filepath.Join(t.TempDir(), "late")
	p := prepare(t, program("initd"), "--restart", "--", command, "ran").start()
	if status := p.status(isRestarting); status.GetLastExitCode() != 127 {
		t.Errorf("the status is %v", status)
	}
	check(os.Symlink("/bin/echo", command))
	contains(t, p.says("ran").exits(0), "cannot start the sidecar")
}

func TestAKillAfterTheGraceIsReported(t *testing.T) {
	_, flag, message := terminationLog(t)
	contains(t, supervise(t, "trap '' TERM"+idle, flag).start().says("ready").kill(50*time.Millisecond).exits(0), "the grace is over")
	if got := report.Find(message()); got != (report.Report{ExitCode: 137, Killed: true}) {
		t.Errorf("the report is %+v", got)
	}
}
