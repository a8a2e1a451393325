package main

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lastcall/lastcall/internal/client"
	"github.com/lastcall/lastcall/internal/report"
	"github.com/lastcall/lastcall/internal/token"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

var (
	signingKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	inPod      = []string{"INITD_POD_UID=uid", "INITD_CONTAINER=proxy", "INITD_PUBLIC_KEYS=" + token.Public(signingKey).String()}
)

func tokenFor(uid string, life time.Duration) string {
	return token.Sign([]ed25519.PrivateKey{signingKey}, token.Target{PodUID: uid, Container: "proxy"}, time.Now().Add(life))
}

func (p *process) listening() *process {
	p.Helper()
	eventually(p.T, func() error {
		connection, err := net.Dial("tcp", p.address)
		if err == nil {
			return connection.Close()
		}
		return err
	})
	return p
}

func (p *process) kill(grace time.Duration) *process {
	p.Helper()
	first, err := client.Kill(p.Context(), p.listening().address, "", &initdv1.KillRequest{Grace: durationpb.New(grace)})
	if err != nil || !first {
		p.Fatalf("Kill: first is %v, error %v", first, err)
	}
	return p
}

func (p *process) isRunning() *process {
	p.Helper()
	if response, err := client.Status(p.Context(), p.listening().address); response.GetState() != initdv1.State_STATE_RUNNING {
		p.Fatalf("Status: %v, %v", response, err)
	}
	return p
}

// status waits until initd's Status meets the condition.
func (p *process) status(condition func(*initdv1.StatusResponse) bool) (response *initdv1.StatusResponse) {
	p.Helper()
	eventually(p.T, func() (err error) {
		response, err = client.Status(p.Context(), p.address)
		if err == nil && !condition(response) {
			return fmt.Errorf("the status is %v", response)
		}
		return err
	})
	return response
}

func TestStop(t *testing.T) {
	inBothRoles(t, "initd exits 0 whatever the child does", func(t *testing.T, start starter) {
		contains(t, start(`trap 'exit 143' TERM`+idle).says("ready").kill(time.Hour).exits(0), "stopping the sidecar")
		start(`true`+idle, "--always-signal").says("ready").kill(time.Hour).exits(0)
	})

	inBothRoles(t, "after the grace every descendant is killed", func(_ *testing.T, start starter) {
		p := start(`trap '' TERM; setsid sh -c 'sleep 1000 & sleep 1000' &` + "\ntrue" + idle).says("ready")
		p.kill(50 * time.Millisecond).exits(0)
		p.leavesNothing()
	})

	const underShell = `sh -c 'trap "echo TERM" TERM; echo ready; until [ -e $0 ]; do sleep 0.02; done; echo drained' %s; true`
	for _, flag := range []string{"--signal-group=false", "--signal-group"} {
		inBothRoles(t, "a program under a shell hears once and drains, with "+flag, func(t *testing.T, start starter) {
			done := filepath.Join(t.TempDir(), "done")
			p := start(fmt.Sprintf(underShell, done), flag, "--always-signal").says("ready").kill(time.Hour).says("TERM")
			check(os.WriteFile(done, nil, 0o600))
			p.says("drained").exits(0)
		})
	}

	inBothRoles(t, "a crash keeps its code, though a stop ends the drain", func(_ *testing.T, start starter) {
		p := start(`(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo crashed; exec sleep 1000) & exit 7`, "--drain=1h")
		p.says("crashed").kill(time.Hour).exits(7)
	})

	inBothRoles(t, "a stop sends the stop signal", func(_ *testing.T, start starter) {
		start(`trap 'echo INT; exit' INT`+idle, "--stop-signal=SIGINT").says("ready").kill(time.Hour).says("INT").exits(0)
		start(`trap 'echo 37; exit' 37`+idle, "--stop-signal=SIGRTMIN+3").says("ready").kill(time.Hour).says("37").exits(0)
	})

	inBothRoles(t, "a stop follows a rewrite, but not a drop or a delay", func(_ *testing.T, start starter) {
		const script = `trap 'echo QUIT; exit' QUIT; trap 'echo TERM; exit' TERM` + idle
		start(script, "--rewrite=TERM:QUIT").says("ready").kill(time.Hour).says("QUIT").exits(0)
		start(script, "--rewrite=TERM:0", "--term-delay=1h").says("ready").kill(time.Hour).says("TERM").exits(0)
	})
}

func TestAStopCanCarryTheWorkloadsCode(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	check(os.WriteFile(log, nil, 0o600))
	p := supervise(t, `trap 'exit 9' TERM`+idle, "--termination-log="+log).start().says("ready").listening()
	kill := func(code uint32) error {
		_, err := client.Kill(t.Context(), p.address, "", &initdv1.KillRequest{WorkloadExitCode: code})
		return err
	}
	if err := kill(256); status.Code(err) != codes.InvalidArgument {
		t.Errorf("256 gives %v", err)
	}
	check(kill(42))
	p.exits(42)
	message, _ := os.ReadFile(log)
	if got := report.Find(string(message)); got != (report.Report{ExitCode: 9, WorkloadExitCode: 42}) {
		t.Errorf("the report is %+v", got)
	}
}

func TestExactlyOneKillIsFirst(t *testing.T) {
	p := supervise(t, `trap '' TERM; echo ready; read go; exit 1`, "--grace=1h").start().says("ready").isRunning()
	var firsts atomic.Int32
	var group sync.WaitGroup
	for range 10 {
		group.Go(func() {
			if first, err := client.Kill(t.Context(), p.address, "", &initdv1.KillRequest{}); err != nil {
				t.Error(err)
			} else if first {
				firsts.Add(1)
			}
		})
	}
	group.Wait()
	if response, _ := client.Status(t.Context(), p.address); firsts.Load() != 1 || response.GetState() != initdv1.State_STATE_STOPPING {
		t.Errorf("%d calls were first; status %v", firsts.Load(), response)
	}
	p.tell().exits(0)
}

func TestQuitURL(t *testing.T) {
	const script = `trap 'echo TERM; exit 1' TERM; echo ready; read go; echo quit`
	for name, tc := range map[string]struct {
		answer func(*process, http.ResponseWriter, *http.Request)
		want   string
	}{
		"2xx":      {func(p *process, _ http.ResponseWriter, _ *http.Request) { p.tell() }, "quit"},
		"404":      {func(_ *process, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotFound) }, "TERM"},
		"redirect": {func(_ *process, w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/", http.StatusFound) }, "TERM"},
		"silence":  {func(_ *process, _ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "TERM"},
	} {
		t.Run(name, func(t *testing.T) {
			started := make(chan *process, 1)
			mux := http.NewServeMux()
			mux.HandleFunc("POST /quit", func(w http.ResponseWriter, r *http.Request) { tc.answer(<-started, w, r) })
			admin := httptest.NewServer(mux)
			defer admin.Close()
			p := supervise(t, script, "--quit-url="+admin.URL+"/quit").start().says("ready")
			started <- p
			p.kill(time.Hour).says(tc.want).exits(0)
		})
	}
}

func TestRefusals(t *testing.T) {
	p := supervise(t, "true"+idle, "--trust-loopback=false").with(inPod...).start().says("ready").listening()
	valid := tokenFor("uid", time.Hour)
	for name, tc := range map[string]struct {
		token   string
		request *initdv1.KillRequest
		want    codes.Code
	}{
		"no token":       {"", &initdv1.KillRequest{}, codes.Unauthenticated},
		"expired":        {tokenFor("uid", -time.Second), &initdv1.KillRequest{}, codes.Unauthenticated},
		"another pod":    {tokenFor("other", time.Hour), &initdv1.KillRequest{}, codes.PermissionDenied},
		"negative grace": {valid, &initdv1.KillRequest{Grace: durationpb.New(-1)}, codes.InvalidArgument},
		"long reason":    {valid, &initdv1.KillRequest{Reason: strings.Repeat("x", 300)}, codes.InvalidArgument},
		"large message":  {valid, &initdv1.KillRequest{Reason: strings.Repeat("x", 5000)}, codes.ResourceExhausted},
	} {
		if _, err := client.Kill(t.Context(), p.address, tc.token, tc.request); status.Code(err) != tc.want {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}

	connection, err := grpc.NewClient(p.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer connection.Close() // it stays open, and must not keep initd from exiting
	health, err := healthv1.NewHealthClient(connection).Check(t.Context(), &healthv1.HealthCheckRequest{})
	if health.GetStatus() != healthv1.HealthCheckResponse_SERVING {
		t.Errorf("health: %v, %v", health, err)
	}

	if first, err := client.Kill(t.Context(), p.address, valid, &initdv1.KillRequest{Reason: "\x1b[2J\n"}); !first {
		t.Fatalf("the valid call was not the first: %v", err)
	}
	contains(t, p.exits(0), `\u001b[2J\n`)
}

func TestAFloodNeitherFillsTheLogNorKeepsAStopOut(t *testing.T) {
	p := supervise(t, "trap 'exit 0' TERM"+idle, "--trust-loopback=false").with(inPod...).start().says("ready").listening()
	for range 50 {
		if _, err := client.Kill(t.Context(), p.address, "rubbish", &initdv1.KillRequest{}); status.Code(err) != codes.Unauthenticated {
			t.Fatal(err)
		}
	}
	stranger := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	for i := range 300 {
		connection, err := stranger.Dial("tcp", p.address)
		check(err)
		defer connection.Close()
		fmt.Fprint(connection, []string{
			"", "GET / HTTP/1.1\r\nHost: initd\r\n\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00",
		}[i%3])
	}
	if first, err := client.Kill(t.Context(), p.address, tokenFor("uid", time.Hour), &initdv1.KillRequest{}); !first {
		t.Fatal(err)
	}
	if log := p.exits(0); strings.Count(log, "\n") > 6 {
		t.Errorf("the log is long:\n%s", log)
	}
}

// publish updates dir/annotations as the kubelet does, by renaming a link over ..data.
func publish(dir, content string) {
	version, err := os.MkdirTemp(dir, "..version")
	check(err)
	check(os.WriteFile(filepath.Join(version, "annotations"), []byte(content), 0o600))
	check(os.Symlink(version, filepath.Join(dir, "..data_tmp")))
	check(os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	if err := os.Symlink("..data/annotations", filepath.Join(dir, "annotations")); !errors.Is(err, os.ErrExist) {
		check(err)
	}
}

func TestATokenInTheAnnotationsStops(t *testing.T) {
	for _, how := range []string{"inotify", "polling"} {
		t.Run(how, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "podinfo")
			stale := func() {
				check(os.Mkdir(dir, 0o700))
				publish(dir, fmt.Sprintf("lastcall.dev/stop=%q", tokenFor("original", time.Hour)+","+tokenFor("uid", -time.Second)))
			}
			if how == "inotify" {
				stale()
			}
			p := supervise(t, "trap '' TERM"+idle, "--grace=1h", "--annotations-file="+dir+"/annotations").with(inPod...).start().
				says("ready").isRunning()
			if how == "polling" { // a directory that was missing cannot be watched
				stale()
			}
			p.isRunning()
			publish(dir, fmt.Sprintf("lastcall.dev/grace=\"0\"\nlastcall.dev/stop=%q",
				"rubbish,"+tokenFor("uid", time.Hour)+",other=5,proxy=42"))
			contains(t, p.exits(42), "token in lastcall.dev/stop")
		})
	}
}

func TestTombstones(t *testing.T) {
	const retried = `--stop-after=[{"name": "main", "restart": {"mode": "OnFailure"}}]`
	workload := func(t *testing.T, dir, script string) *process {
		return prepare(t, program("initd"), "await", "--no-wait", "--tombstone="+dir+"/main", "--", "sh", "-c", script).start()
	}

	t.Run("only the last run stops the sidecar", func(t *testing.T) {
		dir := t.TempDir()
		proxy := supervise(t, "true"+idle, "--tombstone="+dir+"/proxy", retried).start().says("ready")
		workload(t, dir, "exit 1").exits(1)
		// As after a failed liveness probe: it exits 0, and the kubelet restarts it all the same.
		workload(t, dir, "trap 'exit 0' TERM"+idle).says("ready").signal(syscall.SIGTERM).exits(0)
		last := workload(t, dir, "echo ready; read go").says("ready")
		proxy.isRunning()
		last.tell().exits(0)
		contains(t, proxy.exits(0), "tombstones")
	})

	t.Run("one that was there first counts", func(t *testing.T) {
		dir := t.TempDir()
		workload(t, dir, "true").exits(0)
		supervise(t, "exec sleep 1000", "--tombstone="+dir+"/proxy", retried).start().exits(0)
	})

	t.Run("a failure is passed on only on request", func(t *testing.T) {
		const never = `--stop-after=[{"name": "main", "restart": {"mode": "Never"}}]`
		dir := t.TempDir()
		workload(t, dir, "exit 3").exits(3)
		supervise(t, "exec sleep 1000", "--tombstone="+dir+"/proxy", never).start().exits(0)
		supervise(t, "exec sleep 1000", "--tombstone="+dir+"/proxy", never, "--pass-on-failure").start().exits(3)
	})

	t.Run("keep-on-failure", func(t *testing.T) {
		dir := t.TempDir()
		workload(t, dir, "exit 3").exits(3)
		supervise(t, "true"+idle, "--tombstone="+dir+"/proxy", "--keep-on-failure",
			`--stop-after=[{"name": "main", "restart": {"mode": "Never"}}]`).
			start().says("ready").isRunning().kill(0).exits(0)
	})

	t.Run("SIGTERM waits for the workload, however that dies", func(t *testing.T) {
		dir := t.TempDir()
		proxy := supervise(t, `trap 'exit 9' TERM; trap 'echo HUP' HUP`+idle, "--tombstone="+dir+"/proxy", retried).start().says("ready")
		main := workload(t, dir, "echo ready; read go").says("ready")
		proxy.signal(syscall.SIGTERM).signal(syscall.SIGHUP).says("HUP").isRunning()
		main.signal(syscall.SIGKILL)
		proxy.exits(9)
		main.tell().exits(-1)
	})
}
