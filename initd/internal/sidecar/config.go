package sidecar

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/initd/internal/options"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/proto/human"
	"github.com/lastcall/lastcall/proto/names"
	"github.com/lastcall/lastcall/proto/restart"
	"github.com/lastcall/lastcall/proto/token"
)

const usage = `Usage:
  initd [flags] -- COMMAND...       run a sidecar, and stop it on request
  initd await [flags] [-- COMMAND]  wait for sidecars, then run a workload
  initd install DIR                 copy initd into DIR
  initd rescue [flags]              stop a sidecar from an ephemeral container
  initd --version

Each flag is also a variable: --quit-url is INITD_QUIT_URL.`

// istioAnnotations is where Istio mounts the pod's annotations, so a swapped image finds them.
const istioAnnotations = "/etc/istio/pod/annotations"

type config struct {
	command   []string
	init      supervisor.Options
	termDelay time.Duration

	grace          time.Duration
	quitURL        string
	carriesTraffic bool

	host          string
	port          int
	publicKeys    string
	trustLoopback bool
	self          token.Target

	annotationsFile string
	tombstone       string
	dependents      []restart.Dependent
	linger          time.Duration
	keepOnFailure   bool
}

// parse also returns the problems that are no reason to keep the sidecar down.
func parse(args []string) (c *config, problems []error, err error) {
	c = &config{grace: names.DefaultGrace, trustLoopback: true}
	c.init.Rewrite = map[syscall.Signal]syscall.Signal{}
	flags := options.New(usage)

	flags.Bool(&c.init.Group, "signal-group", "g", "signal the child's process group, not only the child")
	flags.List("rewrite", "FROM:TO", "forward one signal as another, or drop it with 0", c.addRewrite)
	flags.List("success-code", "code", "exit 0 when the child exits with this code", c.addSuccessCode)
	flags.Duration(&c.termDelay, "term-delay", "", names.MaxGrace, "wait this long before forwarding SIGTERM")
	flags.Duration(&c.init.Drain, "drain", "", names.MaxGrace, "wait at most this long for descendants that outlive the child")

	flags.Duration(&c.grace, "grace", "", names.MaxGrace, "time from the polite stop to SIGKILL, unless the request gives one")
	flags.Func("quit-url", "", "url", "", "POST here to stop the child, before trying SIGTERM", c.setQuitURL)
	flags.Bool(&c.carriesTraffic, "carries-traffic", "", "tell callers to stop this sidecar last")

	flags.StringVar(&c.host, "host", "", "address to listen on (default all)")
	flags.Port(&c.port, "port", "", fmt.Sprintf("port to listen on (default the first free one from %d to %d)", names.FirstPort, names.LastPort))
	flags.StringVar(&c.publicKeys, "public-keys", "", "comma-separated keys whose tokens are accepted")
	flags.Bool(&c.trustLoopback, "trust-loopback", "", "accept loopback calls with no token, except on the host network")
	flags.StringVar(&c.self.PodUID, "pod-uid", "", "this pod's UID (default from the kubelet's mounts)")
	flags.StringVar(&c.self.Container, "container", "", "this container's name (default from the kubelet's mounts)")

	flags.StringVar(&c.annotationsFile, "annotations-file", "", "downward-API file to watch for a token (default "+istioAnnotations+", if it exists)")
	flags.StringVar(&c.tombstone, "tombstone", "", "file in which to record this container's end")
	flags.Func("stop-after", "", "json", "", "containers whose tombstones, beside ours, stop the child", c.setDependents)
	flags.Duration(&c.linger, "linger", "", human.Unlimited, "wait this long after the workload's last tombstone")
	flags.Bool(&c.keepOnFailure, "keep-on-failure", "", "ignore the tombstones of a workload that failed")

	if err := flags.Parse(args); err != nil {
		return nil, nil, err
	}
	problems = flags.ReadVariables("INITD_")
	if c.command = flags.Args(); len(c.command) == 0 {
		return nil, nil, errors.New("no command: use initd [flags] -- COMMAND")
	}
	if len(c.dependents) > 0 && c.tombstone == "" {
		return nil, nil, errors.New("--stop-after needs --tombstone")
	}
	return c, problems, nil
}

func (c *config) setQuitURL(text string) error {
	if text != "" { // an empty flag overrides the image's variable
		if err := probe.Validate(text); err != nil {
			return err
		}
	}
	c.quitURL = text
	return nil
}

func (c *config) setDependents(text string) error {
	var dependents []restart.Dependent
	if err := json.Unmarshal([]byte(text), &dependents); err != nil {
		return err
	}
	for _, dependent := range dependents {
		if dependent.Name != filepath.Base(dependent.Name) {
			return fmt.Errorf("%s is not a container name", human.Quote(dependent.Name))
		}
	}
	c.dependents = dependents
	return nil
}

func (c *config) addSuccessCode(text string) error {
	code, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return fmt.Errorf("%s is not an exit code from 0 to 255", human.Quote(text))
	}
	c.init.SuccessCodes = append(c.init.SuccessCodes, int(code))
	return nil
}

func (c *config) addRewrite(text string) error {
	fromText, toText, _ := strings.Cut(text, ":")
	from, fromOK := parseSignal(fromText)
	to, toOK := parseSignal(toText)
	switch {
	case !fromOK || !toOK || from == 0:
		return fmt.Errorf("%s is not a pair of signals such as TERM:QUIT or 1:0", human.Quote(text))
	case !supervisor.Forwards(from):
		return fmt.Errorf("%s is never forwarded, so it cannot be rewritten", fromText)
	}
	c.init.Rewrite[from] = to
	return nil
}

func parseSignal(text string) (syscall.Signal, bool) {
	if number, err := strconv.Atoi(text); err == nil {
		return syscall.Signal(number), number >= 0 && number <= supervisor.MaxSignal
	}
	sig := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG"))
	return sig, sig != 0
}
