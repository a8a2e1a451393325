package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/launch"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

func hookJSON(hook launch.Hook) string {
	encoded, err := json.Marshal(hook)
	check(err)
	return string(encoded)
}

func shellHook(script string) launch.Hook {
	return launch.Hook{Exec: &launch.ExecHook{Command: []string{"sh", "-c", script}}}
}

func TestARequestedStopRunsThePreStopHookFirst(t *testing.T) {
	inBothRoles(t, "exec", func(t *testing.T, start starter) {
		revoked := filepath.Join(t.TempDir(), "revoked")
		start(`trap 'cat `+revoked+`; exit' TERM`+idle, "--pre-stop="+hookJSON(shellHook("sleep 0.1; echo revoked >"+revoked))).
			says("ready").kill(time.Hour).says("revoked").exits(0)
	})

	inBothRoles(t, "one that fails is logged", func(t *testing.T, start starter) {
		p := start("trap exit TERM"+idle, "--pre-stop="+hookJSON(shellHook("exit 4")))
		contains(t, p.says("ready").kill(time.Hour).exits(0), "it exited 4")
	})

	inBothRoles(t, "one that ends the child is not waited for", func(_ *testing.T, start starter) {
		p := start("echo ready; read go", "--pre-stop="+hookJSON(shellHook("exec sleep 1000")))
		p.says("ready").kill(time.Hour).tell().exits(0)
	})

	for kind, hook := range map[string]launch.Hook{"exec": shellHook("sleep 1000"), "sleep": {Sleep: &launch.SleepHook{Seconds: 1000}}} {
		inBothRoles(t, "the grace ends "+kind+" and leaves time for the signal", func(t *testing.T, start starter) {
			p := start(`trap 'echo HUP' HUP; trap 'echo TERM; exit' TERM`+idle, "--pre-stop="+hookJSON(hook)).says("ready").kill(
				2 * time.Second)
			p.status(func(s *initdv1.StatusResponse) bool { return s.GetState() == initdv1.State_STATE_STOPPING })
			contains(t, p.says("TERM").exits(0), "deadline exceeded")
		})
	}
}

func TestAnHTTPHookIsCalledAsTheKubeletCallsIt(t *testing.T) {
	for name, tc := range map[string]struct {
		start  func(http.Handler) *httptest.Server
		scheme string
	}{
		"HTTP":                      {httptest.NewServer, ""},
		"an unknown certificate":    {httptest.NewTLSServer, "HTTPS"},
		"HTTPS to a server of HTTP": {httptest.NewServer, "HTTPS"},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			server := tc.start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.RequestURI == "/drain?now" && r.Header.Get("X-Key") == "a, b" {
					calls.Add(1)
				}
				w.WriteHeader(http.StatusNotFound) // which the kubelet does not look at
			}))
			defer server.Close()
			hook := hookJSON(launch.Hook{HTTPGet: &launch.HTTPHook{
				Scheme: tc.scheme, Port: int32(server.Listener.Addr().(*net.TCPAddr).Port), Path: "/drain?now",
				Headers: []launch.Header{{Name: "X-Key", Value: "a, b"}},
			}})
			supervise(t, "true"+idle, "--pre-stop="+hook).start().says("ready").kill(time.Hour).exits(0)
			workloadWithHook(t, t.TempDir(), "main", "--then="+hook).tell().says("hook 0").tell().exits(0)
			if calls.Load() != 2 {
				t.Errorf("two hooks made %d calls", calls.Load())
			}
		})
	}
}

// workloadWithHook is a container. Told once, it runs our preStop hook. Told again, it exits.
func workloadWithHook(t *testing.T, dir, name string, flags ...string) *process {
	needNamespaces(t)
	hook := append([]string{program("initd"), "prestop", "--lock=" + launch.StoppingLock(filepath.Join(dir, name))}, flags...)
	return prepare(t, append([]string{"/bin/sh", "-c", `read go; "$@"; echo "hook $?"; read go`, "sh"}, hook...)...).asPID1().start()
}

func TestOurHookRunsTheContainersOwn(t *testing.T) {
	own := "--then=" + hookJSON(shellHook("echo saved; exit 5"))
	workloadWithHook(t, t.TempDir(), "main", own).tell().says("saved").says("hook 5").tell().exits(0)
	workloadWithHook(t, "/no/such/dir", "main", own).tell().says("saved").says("hook 5").tell().exits(0)
	contains(t, workloadWithHook(t, "/no/such/dir", "main").tell().says("hook 1").tell().exits(0), "/no/such/dir")
}

// A workload that waits for all of its children would otherwise wait for the process that holds the lock.
func TestOurHookLeavesTheWorkloadNoChild(t *testing.T) {
	needNamespaces(t)
	// The inner shell stands for the runtime, which starts the hook. The outer is the workload, and adopts orphans.
	lock := filepath.Join(t.TempDir(), "main.stopping")
	script := fmt.Sprintf(`sh -c '%s prestop --lock=%s; echo $$; grep -lsa ^lastcall-prestop-lock /proc/[0-9]*/cmdline |
		while read -r file; do cut -d" " -f4 ${file%%cmdline}stat; done'; true`, program("initd"), lock)
	p := prepare(t, "/bin/sh", "-c", script).asPID1().start()
	runtime := p.line()
	if pid, _ := strconv.Atoi(runtime); pid < 2 {
		t.Fatalf("the runtime is %q", runtime)
	}
	p.says(runtime).exits(0)
	if info, err := os.Stat(lock); err != nil || info.Mode().Perm() != 0o644 {
		t.Errorf("the lock is %v, %v", info, err)
	}
}
