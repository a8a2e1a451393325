package launch

import (
	"slices"
	"time"

	"github.com/lastcall/lastcall/internal/human"
)

const awaitUsage = `Usage: initd await [flags] [-- COMMAND...]

Waits until every URL is ready, runs the command, and exits with its code.
Each flag is also a variable: --timeout is INITD_AWAIT_TIMEOUT.
The variables of linkerd-await and scuttle work too.`

// Await is `initd await`. The flags' help says what each field means.
type Await struct {
	Command []string

	URLs         []string
	LinkerdPort  int
	Backoff      time.Duration
	Timeout      time.Duration
	TimeoutFatal bool
	FailureFile  string
	NoWait       bool
	Hold         Hold

	Shutdown      bool
	QuitURLs      []string
	KeepOnFailure bool
	Tombstone     string
	Announce      string

	StartErrorFile string
	IgnoreEnv      bool
	Verbose        bool
}

// Given says which of Await's settings were asked for, where another tool's variable could set them too.
type Given struct {
	LinkerdPort, Timeout, TimeoutFatal, Shutdown, KeepOnFailure, Verbose bool
}

// NewAwait returns the defaults.
func NewAwait() Await {
	return Await{LinkerdPort: 4191, Backoff: 50 * time.Millisecond, TimeoutFatal: true}
}

func (a *Await) flags() *flagSet {
	f := newFlagSet(awaitUsage, "INITD_AWAIT_")
	f.urls(&a.URLs, "url", "readiness URL: http, https or tcp (default Linkerd's)")
	f.port(&a.LinkerdPort, "port", "p", "Linkerd's admin port")
	f.duration(&a.Backoff, "backoff", "b", human.Unlimited, "pause after a failed check")
	f.duration(&a.Timeout, "timeout", "t", human.Unlimited, "give up waiting after this long (default never)")
	f.bool(&a.TimeoutFatal, "timeout-fatal", "", "exit 69 after a timeout, and do not run the command")
	f.text(&a.FailureFile, "failure-file", "also write the cause of a fatal timeout here")
	f.bool(&a.NoWait, "no-wait", "", "skip the wait")
	a.Hold.define(f)
	f.bool(&a.Shutdown, "shutdown", "S", "stop the pod's sidecars afterwards")
	f.urls(&a.QuitURLs, "quit-url", "with --shutdown, also POST here")
	f.bool(&a.KeepOnFailure, "keep-on-failure", "", "with --shutdown, leave the sidecars up if the command fails")
	f.text(&a.Tombstone, "tombstone", "file in which to record the command's end")
	f.text(&a.Announce, "announce", "let the sidecars see when the command has ended; the path is as for --tombstone")
	f.startErrorFile(&a.StartErrorFile)
	f.bool(&a.IgnoreEnv, "ignore-env", "", "read no variables")
	f.bool(&a.Verbose, "verbose", "v", "say what is going on")
	return f
}

// Args returns what follows the program's name.
func (a Await) Args() []string {
	fields := NewAwait()
	flags := fields.flags()
	fields = a
	args := append([]string{AwaitCommand}, flags.args()...)
	if len(a.Command) == 0 {
		return args
	}
	return slices.Concat(args, []string{"--"}, a.Command)
}

// ParseAwait reads what follows the word "await". Its problems are no reason to keep the workload down.
func ParseAwait(args []string, getenv func(string) string) (Await, Given, []error, error) {
	return parseAwait(args, getenv, (*flagSet).parse)
}

type parseFunc func(flags *flagSet, args []string) (command []string, err error)

func parseAwait(args []string, getenv func(string) string, parse parseFunc) (a Await, given Given, problems []error, err error) {
	a = NewAwait()
	flags := a.flags()
	a.Command, err = parse(flags, args)
	if err != nil {
		return a, given, nil, err
	}
	if !a.IgnoreEnv {
		problems = flags.readVariables(getenv)
	}
	changed := flags.parser.Changed
	return a, Given{
		LinkerdPort: changed("port"), Timeout: changed("timeout"), TimeoutFatal: changed("timeout-fatal"),
		Shutdown: changed("shutdown"), KeepOnFailure: changed("keep-on-failure"), Verbose: changed("verbose"),
	}, problems, nil
}
