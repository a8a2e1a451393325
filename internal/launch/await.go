package launch

import (
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/version"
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
	listOf(urlFlag).define(f, &a.URLs, "url", "readiness URL: http, https or tcp (default Linkerd's)")
	portFlag.define(f, &a.LinkerdPort, "port,p", "Linkerd's admin port")
	durationFlag.define(f, &a.Backoff, "backoff,b", "pause after a failed check")
	durationFlag.define(f, &a.Timeout, "timeout,t", "give up waiting after this long (default never)")
	boolFlag.define(f, &a.TimeoutFatal, "timeout-fatal", "exit 69 after a timeout, and do not run the command")
	textFlag.define(f, &a.FailureFile, "failure-file", "also write the cause of a fatal timeout here")
	boolFlag.define(f, &a.NoWait, "no-wait", "skip the wait")
	a.Hold.define(f)
	boolFlag.define(f, &a.Shutdown, "shutdown,S", "stop the pod's sidecars afterwards")
	listOf(urlFlag).define(f, &a.QuitURLs, "quit-url", "with --shutdown, also POST here")
	boolFlag.define(f, &a.KeepOnFailure, "keep-on-failure", "with --shutdown, leave the sidecars up if the command fails")
	textFlag.define(f, &a.Tombstone, "tombstone", "file in which to record the command's end")
	textFlag.define(f, &a.Announce, "announce", "let the sidecars see when the command has ended; the path is as for --tombstone")
	textFlag.define(f, &a.StartErrorFile, "start-error-file", startErrorUsage)
	boolFlag.define(f, &a.IgnoreEnv, "ignore-env", "read no variables")
	boolFlag.define(f, &a.Verbose, "verbose,v", "say what is going on")
	return f
}

// Args returns what follows the program's name.
func (a Await) Args() []string {
	args := append([]string{AwaitCommand}, a.flags().args(new(NewAwait()).flags())...)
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
	changed := flags.Changed
	return a, Given{
		LinkerdPort: changed("port"), Timeout: changed("timeout"), TimeoutFatal: changed("timeout-fatal"),
		Shutdown: changed("shutdown"), KeepOnFailure: changed("keep-on-failure"), Verbose: changed("verbose"),
	}, problems, nil
}

// linkerd-await's own flags. Those that take a value may have it in the next word.
var (
	linkerdSwitches   = []string{"-S", "--shutdown", "-v", "--verbose", "--timeout-fatal", "-V", "--version", "-h", "--help"}
	linkerdValueFlags = []string{"-p", "--port", "-b", "--backoff", "-t", "--timeout"}
)

// ParseLinkerdAwait is ParseAwait for an initd that has that program's name, and so must read a command line as it does.
func ParseLinkerdAwait(args []string, getenv func(string) string) (Await, Given, []error, error) {
	return parseAwait(args, getenv, func(flags *flagSet, args []string) ([]string, error) {
		wantsVersion := flags.BoolP("version", "V", false, "print the version")
		command, err := flags.parse(args)
		if err == nil && flags.ArgsLenAtDash() < 0 {
			var late []string
			command, late = takeLinkerdFlags(command)
			_, err = flags.parse(late)
		}
		if err == nil && *wantsVersion {
			err = Help("linkerd-await " + version.Version + " (Lastcall's initd)\n")
		}
		return command, err
	})
}

// takeLinkerdFlags reads up to a "--". It leaves the command any other flag, which the original would refuse.
func takeLinkerdFlags(words []string) (command, flags []string) {
	for i := 0; i < len(words); i++ {
		if words[i] == "--" {
			return append(command, words[i+1:]...), flags
		}
		isFlag, needsValue := readLinkerdFlag(words[i])
		if !isFlag {
			command = append(command, words[i])
			continue
		}
		flags = append(flags, words[i])
		if needsValue && i+1 < len(words) {
			i++
			flags = append(flags, words[i])
		}
	}
	return command, flags
}

func readLinkerdFlag(word string) (isFlag, needsValue bool) {
	if strings.HasPrefix(word, "--") {
		name, _, hasValue := strings.Cut(word, "=")
		takesValue := slices.Contains(linkerdValueFlags, name)
		return takesValue || slices.Contains(linkerdSwitches, name), takesValue && !hasValue
	}
	// Short flags may share a word, as in -Svp4191.
	letters, isShort := strings.CutPrefix(word, "-")
	if !isShort || letters == "" {
		return false, false
	}
	for i, letter := range letters {
		if slices.Contains(linkerdValueFlags, "-"+string(letter)) {
			return true, i == len(letters)-1
		}
		if !slices.Contains(linkerdSwitches, "-"+string(letter)) {
			return false, false
		}
	}
	return true, false
}
