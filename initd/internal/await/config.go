package await

import (
	"fmt"
	"os"
	"time"

	"github.com/rs/zerolog"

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
