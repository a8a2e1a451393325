package await

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/launch"
)

// exitUnavailable is EX_UNAVAILABLE, which linkerd-await's users know.
const exitUnavailable = 69

// Name is what initd was started as. Under another tool's name, it reads that tool's variables and not the other's.
type Name string

// The names.
const (
	Initd        Name = "initd"
	LinkerdAwait Name = "linkerd-await"
	Scuttle      Name = "scuttle"
)

// config is the command line, with the variables of linkerd-await and scuttle applied.
type config struct {
	launch.Await
	skipWait    string // the setting that asked for it
	timeoutCode int
	// proxyQuitURL stops a mesh proxy that has no initd.
	proxyQuitURL string
}

func parse(name Name, args []string, log zerolog.Logger) (*config, error) {
	parseFlags := launch.ParseAwait
	if name == LinkerdAwait {
		parseFlags = launch.ParseLinkerdAwait
	}
	asked, given, problems, err := parseFlags(args, os.Getenv)
	if err != nil {
		return nil, err
	}
	c := &config{Await: asked, timeoutCode: exitUnavailable}

	isScuttle := false
	if !asked.IgnoreEnv {
		env := &environment{problems: problems}
		if name != LinkerdAwait {
			c.readScuttle(env, given)
			isScuttle = name == Scuttle || mentionsEnvoy()
		}
		if name != Scuttle {
			c.readLinkerd(env, given)
		}
		for _, problem := range env.problems {
			log.Error().Err(problem).Msg("ignoring a bad variable")
		}
	}
	if given.LinkerdPort || len(c.URLs)+len(c.Hold.Files) == 0 && !isScuttle {
		c.URLs = append(c.URLs, fmt.Sprintf("http://localhost:%d/ready", c.LinkerdPort))
		c.proxyQuitURL = fmt.Sprintf("http://localhost:%d/shutdown", c.LinkerdPort)
	}
	if c.NoWait {
		c.skipWait = "--no-wait"
	}
	c.Backoff = max(c.Backoff, time.Millisecond)
	return c, nil
}

// The variables of linkerd-await and scuttle. A flag that was given wins over them.

func (c *config) readLinkerd(env *environment, given launch.Given) {
	if !given.Verbose {
		c.Verbose = c.Verbose || env.bool("LINKERD_AWAIT_VERBOSE")
	}
	for _, variable := range []string{"LINKERD_DISABLED", "LINKERD_AWAIT_DISABLED"} {
		if reason := os.Getenv(variable); reason != "" { // any text: it is a reason, not a switch
			c.skipWait, c.Shutdown = variable+"="+reason, false
		}
	}
}

func (c *config) readScuttle(env *environment, given launch.Given) {
	if !given.Verbose {
		c.Verbose = env.bool("SCUTTLE_LOGGING")
	}
	admin := env.url("ENVOY_ADMIN_API")
	if admin == "" {
		return // as with scuttle, there is no mesh to wait for or to stop
	}
	c.URLs = append(c.URLs, admin+"/server_info")
	if env.bool("START_WITHOUT_ENVOY") {
		c.skipWait = "START_WITHOUT_ENVOY"
	}
	if !given.Timeout {
		fatal := env.duration("QUIT_WITHOUT_ENVOY_TIMEOUT")
		c.Timeout = cmp.Or(fatal, env.duration("WAIT_FOR_ENVOY_TIMEOUT"))
		if !given.TimeoutFatal {
			c.TimeoutFatal, c.timeoutCode = fatal > 0, 1
		}
	}
	if !given.Shutdown {
		c.Shutdown = isLocal(admin) && !env.bool("NEVER_KILL_ISTIO")
	}
	if !given.KeepOnFailure {
		c.KeepOnFailure = env.bool("NEVER_KILL_ISTIO_ON_FAILURE")
	}
	c.proxyQuitURL = cmp.Or(env.url("ISTIO_QUIT_API"), "http://localhost:15020") + "/quitquitquit"
	for _, endpoint := range human.List(os.Getenv("GENERIC_QUIT_ENDPOINTS")) {
		if err := launch.ValidateURL(endpoint); err != nil {
			env.note("GENERIC_QUIT_ENDPOINTS", err)
			continue
		}
		c.QuitURLs = append(c.QuitURLs, endpoint)
	}
}

// mentionsEnvoy reports whether a variable shows that the pod is not Linkerd's. SCUTTLE_LOGGING does not.
func mentionsEnvoy() bool {
	return slices.ContainsFunc([]string{
		"ENVOY_ADMIN_API", "ISTIO_QUIT_API", "NEVER_KILL_ISTIO", "NEVER_KILL_ISTIO_ON_FAILURE", "START_WITHOUT_ENVOY",
		"WAIT_FOR_ENVOY_TIMEOUT", "QUIT_WITHOUT_ENVOY_TIMEOUT", "GENERIC_QUIT_ENDPOINTS",
	}, func(variable string) bool { return os.Getenv(variable) != "" })
}

func isLocal(address string) bool {
	u, err := url.Parse(address)
	return err == nil && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname())
}

// environment reads variables, and collects what is wrong with them.
type environment struct{ problems []error }

func (e *environment) bool(variable string) bool {
	value, err := human.Bool(cmp.Or(os.Getenv(variable), "false"))
	e.note(variable, err)
	return value
}

func (e *environment) duration(variable string) time.Duration {
	value, err := human.Duration(cmp.Or(os.Getenv(variable), "0"), human.Unlimited)
	e.note(variable, err)
	return value
}

func (e *environment) url(variable string) string {
	value := strings.TrimRight(strings.TrimSpace(os.Getenv(variable)), "/")
	if value == "" {
		return ""
	}
	if err := launch.ValidateURL(value); err != nil {
		e.note(variable, err)
		return ""
	}
	return value
}

func (e *environment) note(variable string, err error) {
	if err != nil {
		e.problems = append(e.problems, fmt.Errorf("%s: %w", variable, err))
	}
}
