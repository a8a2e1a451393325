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

// config is the command line, with the variables of linkerd-await and scuttle applied.
type config struct {
	launch.Await
	skipWait    string // the setting that asked for it
	timeoutCode int
	// proxyQuitURL stops a mesh proxy that has no initd.
	proxyQuitURL string
}

func parse(args []string, log zerolog.Logger) (*config, error) {
	asked, given, problems, err := launch.ParseAwait(args, os.Getenv)
	if err != nil {
		return nil, err
	}
	c := &config{Await: asked, timeoutCode: exitUnavailable}

	isScuttle := false
	if !asked.IgnoreEnv {
		env := &environment{problems: problems}
		if isScuttle = env.mentionsScuttle(); isScuttle {
			c.readScuttle(env, given)
		}
		c.readLinkerd(env, given)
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
