package await

import (
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/options"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/proto/human"
)

const usage = `Usage: initd await [flags] [-- COMMAND...]

Waits until every URL is ready, runs the command, and exits with its code.
Each flag is also a variable: --timeout is INITD_AWAIT_TIMEOUT.
The variables of linkerd-await and scuttle work too.`

// exitUnavailable is EX_UNAVAILABLE, which linkerd-await's users know.
const exitUnavailable = 69

type config struct {
	command []string
	verbose bool

	urls         []string
	skipWait     string // the setting that asked for it
	backoff      time.Duration
	timeout      time.Duration
	timeoutFatal bool
	timeoutCode  int
	failureFile  string

	shutdown      bool
	keepOnFailure bool
	quitURLs      []string
	// proxyQuitURL stops a mesh proxy that has no initd.
	proxyQuitURL string
	tombstone    string
}

func parse(args []string, log zerolog.Logger) (*config, error) {
	c := &config{backoff: 50 * time.Millisecond, timeoutFatal: true, timeoutCode: exitUnavailable}
	var noWait, ignoreEnv bool
	linkerdPort := 4191
	flags := options.New(usage)
	flags.List("url", "url", "readiness URL: http, https or tcp (default Linkerd's)", urlsInto(&c.urls))
	flags.Port(&linkerdPort, "port", "p", "Linkerd's admin port")
	flags.Duration(&c.backoff, "backoff", "b", human.Unlimited, "pause after a failed check")
	flags.Duration(&c.timeout, "timeout", "t", human.Unlimited, "give up waiting after this long (default never)")
	flags.Bool(&c.timeoutFatal, "timeout-fatal", "", "exit 69 after a timeout, and do not run the command")
	flags.StringVar(&c.failureFile, "failure-file", "", "also write the cause of a fatal timeout here")
	flags.Bool(&noWait, "no-wait", "", "skip the wait")
	flags.Bool(&c.shutdown, "shutdown", "S", "stop the pod's sidecars afterwards")
	flags.List("quit-url", "url", "with --shutdown, also POST here", urlsInto(&c.quitURLs))
	flags.Bool(&c.keepOnFailure, "keep-on-failure", "", "with --shutdown, leave the sidecars up if the command fails")
	flags.StringVar(&c.tombstone, "tombstone", "", "file in which to record the command's end")
	flags.Bool(&ignoreEnv, "ignore-env", "", "read no variables")
	flags.Bool(&c.verbose, "verbose", "v", "say what is going on")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	c.command = flags.Args()

	isScuttle := false
	if !ignoreEnv {
		env := &environment{problems: flags.ReadVariables("INITD_AWAIT_")}
		if isScuttle = env.mentionsScuttle(); isScuttle {
			c.readScuttle(env, flags.Changed)
		}
		c.readLinkerd(env, flags.Changed)
		for _, problem := range env.problems {
			log.Error().Err(problem).Msg("ignoring a bad variable")
		}
	}
	if flags.Changed("port") || len(c.urls) == 0 && !isScuttle {
		c.urls = append(c.urls, fmt.Sprintf("http://localhost:%d/ready", linkerdPort))
		c.proxyQuitURL = fmt.Sprintf("http://localhost:%d/shutdown", linkerdPort)
	}
	if noWait {
		c.skipWait = "--no-wait"
	}
	c.backoff = max(c.backoff, time.Millisecond)
	return c, nil
}

func urlsInto(urls *[]string) func(string) error {
	return func(url string) error {
		err := probe.Validate(url)
		if err == nil {
			*urls = append(*urls, url)
		}
		return err
	}
}
