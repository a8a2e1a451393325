package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// admin is a proxy's admin server that becomes ready on the third check.
type admin struct {
	*httptest.Server
	mu       sync.Mutex
	requests []string
}

func newAdmin(t *testing.T) *admin {
	a := &admin{}
	a.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.requests = append(a.requests, r.Method+" "+r.URL.Path)
		starting := r.Method == http.MethodGet && len(a.requests) < 3
		switch {
		case r.URL.Path == "/server_info":
			fmt.Fprintf(w, `{"state": %q}`, map[bool]string{true: "INITIALIZING", false: "LIVE"}[starting])
		case starting, r.URL.Path == "/never":
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(a.Close)
	return a
}

func TestAwait(t *testing.T) {
	ready := slices.Repeat([]string{"GET /ready"}, 3)
	live := slices.Repeat([]string{"GET /server_info"}, 3)
	const scuttle = "ENVOY_ADMIN_API=URL ISTIO_QUIT_API=URL "
	for name, tc := range map[string]struct {
		command, env string
		requests     []string
		code         int
		complaint    string
	}{
		"waits, then runs": {command: "initd await --url URL/ready --", requests: ready, code: 3},
		"tcp":              {command: "initd await --url tcp://localhost:PORT --", code: 3},
		"the pod's IP": {
			command: "initd await --url http://pod-ip:PORT/ready --", env: "INITD_POD_IP=127.0.0.1", requests: ready, code: 3,
		},
		"skips the wait, and stops": {command: "initd await --no-wait -S -p PORT --", requests: []string{"POST /shutdown"}, code: 3},
		"flags as variables":        {command: "initd await --", env: "INITD_AWAIT_URL=URL/ready", requests: ready, code: 3},
		"ignores variables":         {command: "initd await --no-wait --ignore-env --", env: scuttle, code: 3},

		"linkerd-await": {
			command: "linkerd-await -p PORT -b 1ms -t 1d --shutdown --", requests: append(ready[:3:3], "POST /shutdown"), code: 3,
		},
		"linkerd-await disabled": {command: "linkerd-await -S --port=PORT", env: "LINKERD_DISABLED=local", code: 3},
		"linkerd-await verbose": {
			command: "linkerd-await", env: "LINKERD_AWAIT_DISABLED=why LINKERD_AWAIT_VERBOSE=true", code: 3, complaint: "why",
		},
		"flags after the command": {command: "linkerd-await env -S -p PORT --", requests: append(ready[:3:3], "POST /shutdown"), code: 3},
		"not scuttle's variables": {command: "linkerd-await -p PORT", env: scuttle + "SCUTTLE_LOGGING=true", requests: ready, code: 3},
		"not Linkerd's variables": {
			command: "scuttle", env: scuttle + "NEVER_KILL_ISTIO=true LINKERD_DISABLED=yes", requests: live, code: 3,
		},
		"fatal timeout": {
			command: "initd await -t 50ms --url tcp://localhost:1 -S --quit-url URL/quit --", code: 69,
			complaint: "tcp://localhost:1 was not ready after 50ms",
		},
		"timeout, not fatal": {command: "initd await -t 50ms --timeout-fatal=false -p 1 --", code: 3, complaint: "going on"},

		"scuttle": {
			command: "scuttle", env: scuttle + "GENERIC_QUIT_ENDPOINTS=URL/a,URL/b",
			requests: append(live[:3:3], "POST /a", "POST /b", "POST /quitquitquit"), code: 3,
		},
		"scuttle by variables": {
			command: "initd await --", env: scuttle + "START_WITHOUT_ENVOY=true", requests: []string{"POST /quitquitquit"}, code: 3,
		},
		"scuttle with no mesh":  {command: "scuttle", code: 3},
		"scuttle never kills":   {command: "scuttle", env: scuttle + "NEVER_KILL_ISTIO=true", requests: live, code: 3},
		"scuttle keeps on fail": {command: "scuttle", env: scuttle + "NEVER_KILL_ISTIO_ON_FAILURE=true", requests: live, code: 3},
		"scuttle gives up": {
			command: "scuttle", env: "ENVOY_ADMIN_API=http://localhost:1 ISTIO_QUIT_API=URL QUIT_WITHOUT_ENVOY_TIMEOUT=50ms",
			code: 1, complaint: "not ready",
		},
		"scuttle goes on": {
			command: "scuttle", env: "ENVOY_ADMIN_API=http://localhost:1 WAIT_FOR_ENVOY_TIMEOUT=50ms NEVER_KILL_ISTIO=true",
			code: 3, complaint: "going on",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if slices.ContainsFunc(tc.requests, func(request string) bool { return strings.HasPrefix(request, "POST") }) {
				needNamespaces(t) // it would stop whatever is on this machine's port 4290
			}
			proxy := newAdmin(t)
			fill := strings.NewReplacer("=URL", "="+proxy.URL, " URL", " "+proxy.URL, ",URL", ","+proxy.URL, "PORT",
				proxy.URL[strings.LastIndex(proxy.URL, ":")+1:])
			argv := append(strings.Fields(fill.Replace(tc.command)), "sh", "-c", "exit 3")
			argv[0] = program(argv[0])
			p := prepare(t, argv...).with(strings.Fields(fill.Replace(tc.env))...).start()
			if stderr := p.exits(tc.code); !strings.Contains(stderr, tc.complaint) || tc.complaint == "" && stderr != "" {
				t.Errorf("stderr is %q, want %q", stderr, tc.complaint)
			}
			p.leavesNothing()
			proxy.Close()
			if !slices.Equal(proxy.requests, tc.requests) {
				t.Errorf("requests: %q, want %q", proxy.requests, tc.requests)
			}
		})
	}
}

func TestAwaitStopsTheProxyLast(t *testing.T) {
	needNamespaces(t)
	dir := t.TempDir()
	onFirstFreePort := func(p *process, port string) *process {
		p.address = "127.0.0.1:" + port
		return p.with("INITD_PORT=").start().says("ready").listening()
	}
	proxy := onFirstFreePort(supervise(t, fmt.Sprintf(`trap 'ls %s; exit' TERM`, dir)+idle, "--carries-traffic"), "4290")
	agent := onFirstFreePort(supervise(t, fmt.Sprintf(`trap 'echo TERM; read go; touch %s/flushed; exit' TERM`, dir)+idle), "4291")

	workload := prepare(t, program("initd"), "await", "--no-wait", "--shutdown", "--", "true").start()
	agent.says("TERM")
	proxy.isRunning()
	agent.tell().exits(0)
	proxy.says("flushed").exits(0)
	if stderr := workload.exits(0); stderr != "" {
		t.Errorf("await said %q", stderr)
	}
}

func TestScuttleLoggingAloneLeavesTheWaitForLinkerd(t *testing.T) {
	needNamespaces(t) // where nothing is on Linkerd's port
	for _, name := range [][]string{{program("linkerd-await")}, {program("initd"), "await"}} {
		prepare(t, append(name, "-t", "50ms", "true")...).with("SCUTTLE_LOGGING=false").start().exits(69)
	}
}
