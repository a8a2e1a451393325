package main

import (
	"crypto/ed25519"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/internal/client"
	"github.com/lastcall/lastcall/internal/report"
	"github.com/lastcall/lastcall/internal/token"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

const exitsOnTerm = `trap 'echo TERM; exit 9' TERM; trap 'echo QUIT; exit 9' QUIT; trap 'echo HUP' HUP` + idle

// inPodWith starts a sidecar with the flags that the webhook gives it. Later flags win.
func inPodWith(t *testing.T, dir, name, script string, flags ...string) *process {
	usual := []string{"--restart", "--tombstone=" + dir + "/" + name, "--term-grace=1h", "--term-exit-code=0"}
	return supervise(t, script, slices.Concat(usual, flags)...).start().says("ready")
}

// outlastsTheWindow shows that a signal is still held once any hook would usually have shown.
// A sidecar that is signalled later, and whose patience lasts that long, marks that time.
func (p *process) outlastsTheWindow() {
	p.Helper()
	inPodWith(p.T, p.TempDir(), "clock", exitsOnTerm, "--outlive=absent", "--term-grace=6.5s").signal(syscall.SIGTERM).exits(0)
	p.signal(syscall.SIGHUP).says("HUP").isRunning()
}

func (p *process) hearsOf(ended string) *process {
	p.Helper()
	if err := client.ContainerEnded(p.Context(), p.listening().address, "", ended); err != nil {
		p.Fatal(err)
	}
	return p
}

func TestSilenceIsNotAnEnd(t *testing.T) {
	for name, flags := range map[string][]string{
		"a hook that is late":                    nil,
		"the same, though the sidecar is probed": {"--probe-grace=1h", `--liveness={"exec":["true"]}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			main := workloadWithHook(t, dir, "main")
			proxy := inPodWith(t, dir, "proxy", exitsOnTerm, append(flags, "--outlive=main")...)
			proxy.signal(syscall.SIGTERM).outlastsTheWindow()
			main.tell().says("hook 0").tell().exits(0)
			proxy.says("TERM").exits(0)
		})
	}

	t.Run("a workload that kills the holder of its lock", func(t *testing.T) {
		t.Parallel()
		needNamespaces(t)
		dir := t.TempDir()
		proxy := inPodWith(t, dir, "proxy", exitsOnTerm, "--outlive=main")
		// The inner shell stands for the runtime. As PID 1 of its own namespace, the outer reaches nothing outside.
		script := `sh -c '"$0" prestop --lock=$1/main.stopping; true' "$0" $1; [ $$ = 1 ] && kill -9 -1; echo saving; read go`
		main := prepare(t, "/bin/sh", "-c", script, program("initd"), dir).asPID1().start().says("saving")
		proxy.signal(syscall.SIGTERM).outlastsTheWindow()
		main.tell().exits(0)
		proxy.says("TERM").exits(0)
	})

	t.Run("a held workload needs no hook", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		proxy := inPodWith(t, dir, "proxy", exitsOnTerm, "--outlive=main")
		main := prepare(t, program("initd"), "await", "--no-wait", "--announce="+dir+"/main", "--", "sh", "-c", "echo ready; read go")
		main.start().says("ready")
		proxy.signal(syscall.SIGTERM).outlastsTheWindow()
		main.tell().exits(0)
		proxy.says("TERM").exits(0)
	})

	t.Run("the lock of a run that a probe ended", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		proxy := inPodWith(t, dir, "proxy", exitsOnTerm, "--outlive=main", "--reruns=main")
		workloadWithHook(t, dir, "main").tell().says("hook 0").tell().exits(0)
		again := workloadWithHook(t, dir, "main")
		proxy.signal(syscall.SIGTERM).outlastsTheWindow()
		again.tell().says("hook 0").tell().exits(0)
		proxy.says("TERM").exits(0)
	})
}

func TestNewsNeedsATokenThatCanStopNothing(t *testing.T) {
	p := supervise(t, "true"+idle, "--trust-loopback=false").with(inPod...).start().says("ready").listening()
	ofMain := token.Sign([]ed25519.PrivateKey{signingKey}, token.Target{PodUID: "uid", Container: "proxy"}.EndOf("main"),
		time.Now().Add(time.Hour))
	_, killErr := client.Kill(t.Context(), p.address, ofMain, &initdv1.KillRequest{})
	got := []codes.Code{
		status.Code(killErr),
		status.Code(client.ContainerEnded(t.Context(), p.address, "", "main")),
		status.Code(client.ContainerEnded(t.Context(), p.address, ofMain, "other")),
		status.Code(client.ContainerEnded(t.Context(), p.address, ofMain, "main")),
	}
	if want := []codes.Code{codes.PermissionDenied, codes.Unauthenticated, codes.PermissionDenied, codes.OK}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	p.signal(syscall.SIGTERM).exits(143)
}

func TestTheSidecarOutlivesAWorkloadThatIsCutShort(t *testing.T) {
	for name, tc := range map[string]struct {
		signal syscall.Signal
		says   string
		flags  []string
	}{
		"SIGTERM":                {syscall.SIGTERM, "TERM", nil},
		"with a probe":           {syscall.SIGTERM, "TERM", []string{"--probe-grace=1h"}},
		"an image's stop signal": {syscall.SIGQUIT, "QUIT", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			first, second := workloadWithHook(t, dir, "first"), workloadWithHook(t, dir, "second")
			proxy := inPodWith(t, dir, "proxy", exitsOnTerm, append(tc.flags, "--outlive=first,second,ended")...).hearsOf("ended")
			first.tell().says("hook 0")
			proxy.signal(tc.signal)
			second.tell().says("hook 0")
			first.tell().exits(0)
			proxy.outlastsTheWindow()
			second.signal(syscall.SIGKILL).exits(-1)
			proxy.says(tc.says).exits(0)
		})
	}

	t.Run("a crash meanwhile is restarted", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		main := workloadWithHook(t, dir, "main").tell().says("hook 0")
		proxy := inPodWith(t, dir, "proxy", crashesOnce(t, "echo ready; read go", exitsOnTerm), "--outlive=main", "--term-exit-code=143")
		proxy.signal(syscall.SIGTERM).tell().says("ready").outlastsTheWindow()
		main.tell().exits(0)
		proxy.says("TERM").exits(143)
	})

	t.Run("the proxy outlives the other sidecars", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		helper := inPodWith(t, dir, "helper", `trap 'echo flushing; read go; exit' TERM`+idle, "--outlive=main").hearsOf("main")
		proxy := inPodWith(t, dir, "proxy", exitsOnTerm, "--outlive=main,helper", "--probe-grace=1h", "--carries-traffic").hearsOf("main")
		proxy.signal(syscall.SIGTERM)
		helper.signal(syscall.SIGTERM).says("flushing")
		proxy.outlastsTheWindow()
		helper.tell().exits(0)
		proxy.says("TERM").exits(0)
	})

	t.Run("the sidecar's own hook is not run twice", func(t *testing.T) {
		t.Parallel()
		inPodWith(t, t.TempDir(), "proxy", exitsOnTerm, `--pre-stop={"sleep":{"seconds":3600}}`).signal(syscall.SIGTERM).says("TERM").exits(
			0)
	})
}

func TestASignalForTheSidecarAloneIsNotHeld(t *testing.T) {
	const fastPath = `--stop-after=[{"name": "main", "restart": {"mode": "Never"}}]`
	running := func(t *testing.T, dir string) {
		prepare(t, program("initd"), "await", "--no-wait", "--tombstone="+dir+"/main", "--", "sh", "-c", "echo ready; read go").start().
			says("ready")
	}

	t.Run("a failed probe on the fast path", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		running(t, dir)
		// As after a failed probe of the workload's, long ago.
		check(os.WriteFile(dir+"/main.stopping", nil, 0o600))
		check(os.Chtimes(dir+"/main.stopping", time.Time{}, time.Now().Add(-time.Minute)))
		proxy := inPodWith(t, dir, "proxy", exitsOnTerm, fastPath, "--outlive=main", "--probe-grace=1h", `--liveness={"exec":["false"]}`)
		contains(t, proxy.signal(syscall.SIGTERM).says("TERM").exits(0), "failed probe")
	})

	t.Run("two probes that fail at once", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		running(t, dir)
		workloadWithHook(t, dir, "other").tell().says("hook 0").tell().exits(0)
		inPodWith(t, dir, "proxy", exitsOnTerm, fastPath, "--outlive=main,other", "--probe-grace=3s").signal(syscall.SIGTERM).says("TERM").
			exits(0)
	})

	t.Run("a SIGQUIT that only asks for a stack dump", func(t *testing.T) {
		t.Parallel()
		proxy := inPodWith(t, t.TempDir(), "proxy", `trap 'echo dump' QUIT`+idle, "--outlive=main", "--term-grace=3s")
		proxy.signal(syscall.SIGQUIT).says("dump").isRunning().kill(time.Hour).exits(0)
	})
}

func TestTheExitCodeAfterTheKubeletsSignal(t *testing.T) {
	inBothRoles(t, "it is the one that was chosen", func(_ *testing.T, start starter) {
		start(`trap 'exit 0' TERM`+idle, "--term-exit-code=143").says("ready").signal(syscall.SIGTERM).exits(143)
		start(`trap 'exit 9' TERM`+idle, "--term-exit-code=0").says("ready").signal(syscall.SIGTERM).exits(0)
		start(`trap 'exit 9' TERM`+idle, "--term-grace=1h").says("ready").signal(syscall.SIGTERM).exits(9)
	})

	inBothRoles(t, "a crash and a requested stop keep theirs", func(_ *testing.T, start starter) {
		start("exit 7", "--term-exit-code=0").exits(7)
		start(`trap 'echo TERM' TERM`+idle, "--term-exit-code=143").says("ready").signal(syscall.SIGTERM).says("TERM").kill(0).exits(0)
	})

	for _, flag := range []string{"--term-grace=300ms", "--probe-grace=300ms"} {
		inBothRoles(t, "a child that hangs is killed with "+flag, func(t *testing.T, start starter) {
			_, log, message := terminationLog(t)
			start(`trap '' TERM`+idle, flag, "--term-exit-code=0", log).says("ready").signal(syscall.SIGTERM).exits(0)
			if got := report.Find(message()); !got.Killed {
				t.Errorf("the report is %+v", got)
			}
		})
	}

	t.Run("during the hold", func(t *testing.T) {
		t.Parallel()
		supervise(t, "true", "--hold-for=/no/such/file", "--term-exit-code=0").start().waiting().signal(syscall.SIGTERM).exits(0)
	})
}

func TestOnlyADeletionSparesThePodTheCodeThatAsksForARestart(t *testing.T) {
	t.Parallel()
	start := func() *process {
		return inPodWith(t, t.TempDir(), "proxy", exitsOnTerm, "--term-exit-code=143").listening()
	}
	start().signal(syscall.SIGTERM).exits(143)
	deleted := start()
	check(client.PodDeleted(t.Context(), deleted.address, ""))
	deleted.isRunning().signal(syscall.SIGTERM).exits(0)
}
