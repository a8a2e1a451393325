package launch

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
)

// flagSet is the flags of one command. Each is bound to a field, so the set can both read and write a command line.
type flagSet struct {
	*pflag.FlagSet
	usage string
	// variablePrefix turns --quit-url into INITD_QUIT_URL.
	variablePrefix string
	// pinned flags are written even with their default, which then overrides a variable of the image.
	pinned map[string]bool
}

// newFlagSet returns a set whose parsing ends at "--", or at the first word that is not a flag.
func newFlagSet(usage, variablePrefix string) *flagSet {
	parser := pflag.NewFlagSet("initd", pflag.ContinueOnError)
	parser.SetInterspersed(false)
	parser.SetOutput(io.Discard)
	parser.SortFlags = false
	return &flagSet{FlagSet: parser, usage: usage, variablePrefix: variablePrefix}
}

// value implements pflag.Value. It is not generic, because a copy for each type would make initd larger.
type value struct {
	kind, zero string
	set        func(string) error
	get        func() string
}

func (v *value) Type() string          { return v.kind }
func (v *value) Set(text string) error { return v.set(text) }
func (v *value) String() string        { return v.get() }

// add takes a name that may have a short form, as in "port,p".
func (s *flagSet) add(name, usage string, v *value) {
	long, short, _ := strings.Cut(name, ",")
	f := s.VarPF(v, long, short, usage)
	if f.DefValue == v.zero {
		f.DefValue = "" // which the help leaves out
	}
	if v.kind == "bool" {
		f.NoOptDefVal = "true"
	}
}

// parse returns the words that follow the flags.
func (s *flagSet) parse(args []string) (rest []string, err error) {
	err = s.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		return nil, Help(s.usage + "\n\nFlags:\n" + s.FlagUsages())
	}
	return append(rest, s.Args()...), err
}

// parseLeniently is parse for a command line that may be meant for another version. It skips what it does not understand.
func (s *flagSet) parseLeniently(args []string) (rest []string) {
	s.ParseErrorsAllowlist.UnknownFlags = true
	_ = s.ParseAll(args, func(f *pflag.Flag, text string) error {
		f.Changed = true
		_ = f.Value.Set(text)
		return nil
	})
	return append(rest, s.Args()...)
}

func (s *flagSet) variableFor(f *pflag.Flag) string {
	return s.variablePrefix + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
}

// readVariables fills each flag that the command line left out from its variable. A bad variable
// is not fatal, because it may not be meant for us: a Service named initd sets INITD_PORT.
func (s *flagSet) readVariables(getenv func(string) string) (problems []error) {
	s.VisitAll(func(f *pflag.Flag) {
		text := getenv(s.variableFor(f))
		if f.Changed || text == "" {
			return
		}
		if err := f.Value.Set(text); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", s.variableFor(f), err))
			return
		}
		f.Changed = true
	})
	return problems
}

func (s *flagSet) differsIn(f *pflag.Flag) bool {
	return s.Lookup(f.Name).Value.String() != f.Value.String()
}

// args writes each flag that is pinned, or differs from the defaults.
func (s *flagSet) args(defaults *flagSet) (args []string) {
	s.VisitAll(func(f *pflag.Flag) {
		switch text := f.Value.String(); {
		case !defaults.differsIn(f) && !s.pinned[f.Name]:
		case f.NoOptDefVal != "" && text == f.NoOptDefVal:
			args = append(args, "--"+f.Name)
		default:
			args = append(args, "--"+f.Name+"="+text)
		}
	})
	return args
}

// variables writes each flag that differs from the defaults.
func (s *flagSet) variables(defaults *flagSet) map[string]string {
	variables := map[string]string{}
	s.VisitAll(func(f *pflag.Flag) {
		if defaults.differsIn(f) {
			variables[s.variableFor(f)] = f.Value.String()
		}
	})
	return variables
}
