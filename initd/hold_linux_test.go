package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/tap"

	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/restart"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

func readiness(t *testing.T, probes ...launch.Probe) launch.Readiness {
	return launch.Readiness{File: filepath.Join(t.TempDir(), "proxy.ready"), Probes: probes, Restart: restart.Policy{Mode: restart.Never}}
}

func readinessFlag(r launch.Readiness) string {
	encoded, _ := json.Marshal(r)
	return "--readiness=" + string(encoded)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func held(t *testing.T, file string, command ...string) *process {
	return prepare(t, append([]string{program("initd"), "await", "--ignore-env", "--hold-for=" + file, "--"}, command...)...)
}

// waiting returns once initd sleeps between two looks at its files, which it does only after it has
// subscribed to signals. The runtime gives no other sign of that.
func (p *process) waiting() *process {
	p.Helper()
	switches := func() (total int) {
		tasks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.cmd.Process.Pid))
		for _, task := range tasks {
			status, _ := os.ReadFile(task)
			_, rest, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
			var count int
			_, _ = fmt.Sscan(rest, &count)
			total += count
		}
		return total
	}
	eventually(p.T, func() error {
		if count := switches(); count < 600 {
			return fmt.Errorf("it has slept only %d times", count)
		}
		return nil
	})
	return p
}

func TestTheHoldPassesWhatTheKubeletPasses(t *testing.T) {
	// Each server turns ready only once the hold has been seen to last.
	type server struct {
		ready  atomic.Bool
		probes atomic.Int32
	}
	overHTTP := func(start func(http.Handler) *httptest.Server, path string, headers http.Header) func(*testing.T, *server) launch.Probe {
		return func(t *testing.T, s *server) launch.Probe {
			mux := http.NewServeMux()
			gate := func(w http.ResponseWriter, _ *http.Request) bool {
				s.probes.Add(1)
				if !s.ready.Load() {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
				return s.ready.Load()
			}
			mux.HandleFunc("/up/", func(w http.ResponseWriter, r *http.Request) { gate(w, r) })
			mux.HandleFunc("named.example/named", func(w http.ResponseWriter, r *http.Request) {
				if gate(w, r) && (r.Header.Get("X-Key") != "a, b" || !strings.HasPrefix(r.UserAgent(), "kube-probe/")) {
					w.WriteHeader(http.StatusForbidden)
				}
			})
			mux.HandleFunc("/away", func(w http.ResponseWriter, r *http.Request) {
				if gate(w, r) {
					http.Redirect(w, r, "http://127.0.0.2:1/login", http.StatusFound)
				}
			})
			listening := start(mux)
			t.Cleanup(listening.Close)
			onPodIP := strings.Replace(listening.URL, "127.0.0.1", "pod-ip", 1)
			return launch.Probe{URLs: []string{"http://localhost:1" + path, onPodIP + path}, Headers: headers}
		}
	}
	for name, probeOf := range map[string]func(*testing.T, *server) launch.Probe{
		"a redirect within the host": overHTTP(httptest.NewServer, "/up", nil),
		"a redirect to another host": overHTTP(httptest.NewServer, "/away", nil),
		"an unknown certificate":     overHTTP(httptest.NewTLSServer, "/up/", nil),
		"headers":                    overHTTP(httptest.NewServer, "/named", http.Header{"Host": {"named.example"}, "X-Key": {"a, b"}}),
		"gRPC": func(t *testing.T, s *server) launch.Probe {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			check(err)
			checks := health.NewServer()
			checks.SetServingStatus("cache", healthv1.HealthCheckResponse_NOT_SERVING)
			listening := grpc.NewServer(grpc.InTapHandle(func(ctx context.Context, _ *tap.Info) (context.Context, error) {
				s.probes.Add(1)
				if s.ready.Load() {
					checks.SetServingStatus("cache", healthv1.HealthCheckResponse_SERVING)
				}
				return ctx, nil
			}))
			healthv1.RegisterHealthServer(listening, checks)
			go func() { _ = listening.Serve(listener) }()
			t.Cleanup(listening.Stop)
			return launch.Probe{URLs: []string{"grpc://" + listener.Addr().String()}, Service: "cache"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &server{}
			ready := readiness(t, probeOf(t, s))
			sidecar := supervise(t, "read go", readinessFlag(ready)).with("INITD_POD_IP=127.0.0.1").start()
			workload := held(t, ready.File, "echo", "ran").start()
			eventually(t, func() error {
				if s.probes.Load() < 2 {
					return errors.New("it has not probed twice")
				}
				return nil
			})
			if exists(ready.File) {
				t.Fatal("the hold ended before the sidecar was ready")
			}
			s.ready.Store(true)
			workload.says("ran").exits(0)
			if stderr := sidecar.tell().exits(0); stderr != "" {
				t.Errorf("initd said %q", stderr)
			}
		})
	}
}

func TestHold(t *testing.T) {
	inBothRoles(t, "exec probes run in turn", func(t *testing.T, start starter) {
		dir := t.TempDir()
		ready := readiness(t,
			launch.Probe{Exec: []string{"sh", "-c", "echo noise; echo >>$0/tries; [ $(wc -l <$0/tries) -ge 2 ]", dir}},
			launch.Probe{Exec: []string{"cp", dir + "/tries", dir + "/second"}})
		sidecar := start("read go; exit 3", readinessFlag(ready))
		held(t, ready.File, "sh", "-c", "wc -l <"+dir+"/second").start().says("2").exits(0)
		sidecar.tell().exits(3)
		sidecar.leavesNothing()
	})

	inBothRoles(t, "a timeout starts the workload and spares the sidecar", func(t *testing.T, start starter) {
		ready := readiness(t, launch.Probe{URLs: []string{"tcp://localhost:1"}})
		ready.Timeout = 100 * time.Millisecond
		sidecar := start("read go; exit 3", readinessFlag(ready))
		if stderr := held(t, ready.File, "true").start().exits(0); stderr != "" {
			t.Errorf("the workload's log has %q", stderr)
		}
		stderr := sidecar.isRunning().tell().exits(3)
		contains(t, stderr, "tcp://localhost:1")
		contains(t, stderr, "not ready after 100ms")
	})

	inBothRoles(t, "a sidecar waits for the proxy", func(t *testing.T, start starter) {
		file := filepath.Join(t.TempDir(), "proxy.ready")
		sidecar := start("ls "+file, "--hold-for="+file).waiting()
		check(os.WriteFile(file, nil, 0o600))
		sidecar.says(file).exits(0)
	})

	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1} {
		inBothRoles(t, "a stop signal ends the wait: "+sig.String(), func(_ *testing.T, start starter) {
			p := start("echo ran", "--hold-for=/no/such/file").waiting().signal(syscall.SIGWINCH).signal(sig)
			p.exits(128 + int(sig))
			p.leavesNothing()
		})
	}

	t.Run("a workload does not wait for ever for a sidecar that never starts", func(t *testing.T) {
		p := prepare(t, program("initd"), "await", "--hold-for=/no/such/file", "--hold-timeout=50ms", "--", "echo", "ran").start()
		if stderr := p.says("ran").exits(0); stderr != "" {
			t.Errorf("the workload's log has %q", stderr)
		}
	})

	t.Run("only a sidecar that stays down ends the hold by exiting", func(t *testing.T) {
		for mode, wantReleased := range map[string]bool{restart.Never: true, restart.OnFailure: false} {
			ready := readiness(t, launch.Probe{URLs: []string{"tcp://localhost:1"}})
			ready.Restart.Mode = mode
			check(os.WriteFile(ready.File, nil, 0o600))
			supervise(t, "[ -e "+ready.File+" ] || exit 7", readinessFlag(ready)).start().exits(7)
			if exists(ready.File) != wantReleased {
				t.Errorf("under %s, released is %v", mode, !wantReleased)
			}
		}
	})

	t.Run("a sidecar that was killed is ready only if it will not be back", func(t *testing.T) {
		for mode, wantReady := range map[string]bool{restart.Never: true, restart.OnFailure: false} {
			ready := readiness(t)
			ready.Restart.Mode = mode
			sidecar := supervise(t, "read go", readinessFlag(ready)).start()
			held(t, ready.File, "true").start().exits(0)
			sidecar.signal(syscall.SIGKILL).exits(-1)
			retry := held(t, ready.File, "echo", "ran").start()
			if !wantReady {
				retry.waiting()
				supervise(t, "read go", readinessFlag(ready)).start()
			}
			retry.says("ran").exits(0)
		}
	})

	t.Run("Status says whether the hold lasts", func(t *testing.T) {
		up := filepath.Join(t.TempDir(), "up")
		ready := readiness(t, launch.Probe{Exec: []string{"test", "-e", up}})
		sidecar := supervise(t, "read go", readinessFlag(ready)).start()
		sidecar.status((*initdv1.StatusResponse).GetHoldsOthers)
		check(os.WriteFile(up, nil, 0o600))
		sidecar.status(func(s *initdv1.StatusResponse) bool { return !s.GetHoldsOthers() })
		sidecar.tell().exits(0)
	})

	t.Run("a sidecar whose pod is deleted releases nothing", func(t *testing.T) {
		ready := readiness(t, launch.Probe{URLs: []string{"tcp://localhost:1"}})
		supervise(t, "trap 'exit 0' TERM"+idle, readinessFlag(ready)).start().says("ready").signal(syscall.SIGTERM).exits(0)
		if exists(ready.File) {
			t.Error("the workload would start")
		}
	})
}

func TestAHeldWorkloadCannotTell(t *testing.T) {
	const describe = `echo $$; cat /proc/$$/environ /proc/$$/limits; ls /proc/$$/fd; umask
		exec grep -E '^Sig(Pnd|Blk|Ign)' /proc/self/status`
	file := filepath.Join(t.TempDir(), "proxy.ready")
	// The shell sets what Go's runtime would change: the limit on open files, and ignored signals.
	const setTheScene = `ulimit -Sn 512; trap '' HUP INT; exec "$@"`
	p := prepare(t, "sh", "-c", setTheScene, "sh", program("initd"), "await", "--ignore-env", "--hold-for="+file, "--", "sh",
		"-c", describe)
	p.with("GOMAXPROCS=7", "ENVOY_ADMIN_API=http://localhost:1").start().waiting()
	check(os.WriteFile(file, nil, 0o600))
	got, _ := io.ReadAll(p.says(strconv.Itoa(p.cmd.Process.Pid)).stdout)
	p.exits(0)

	alone := exec.Command("sh", "-c", setTheScene, "sh", "sh", "-c", describe)
	alone.Env = p.cmd.Env
	output, err := alone.Output()
	check(err)
	if _, want, _ := strings.Cut(string(output), "\n"); string(got) != want {
		t.Errorf("held:\n%q\nalone:\n%q", got, want)
	}
}
