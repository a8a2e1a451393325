package launch

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
)

// flagSet is the flags of one command. Each is bound to a field, which it can both set and spell.
type flagSet struct {
	parser *pflag.FlagSet
	flags  []*flag
	usage  string
	// variablePrefix turns --quit-url into INITD_QUIT_URL.
	variablePrefix string
	// lenient skips what it does not understand, for a command line that is meant for another version.
	lenient bool
}

// newFlagSet returns a set whose parsing ends at "--", or at the first word that is not a flag.
func newFlagSet(usage, variablePrefix string) *flagSet {
	parser := pflag.NewFlagSet("initd", pflag.ContinueOnError)
	parser.SetInterspersed(false)
	parser.SetOutput(io.Discard)
	parser.SortFlags = false
	return &flagSet{parser: parser, usage: usage, variablePrefix: variablePrefix}
}

// flag implements pflag.Value.
type flag struct {
	*pflag.Flag
	owner *flagSet
	kind  string
	get   func() string
	set   func(string) error
	// initial is what get returned when the flag was defined.
	initial string
	// pinned, if it returns true, has the default spelt out too, which overrides an image's variable.
	pinned func() bool
}

func (f *flag) Type() string { return f.kind }

func (f *flag) Set(text string) error {
	if err := f.set(text); !f.owner.lenient {
		return err
	}
	return nil
}

func (f *flag) String() string {
	if f.initial == "0s" {
		return "0" // which pflag leaves out of the help
	}
	return f.initial
}

func (f *flag) variable() string {
	return f.owner.variablePrefix + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
}

func always() bool { return true }

// define takes the field's present value for the default.
func (s *flagSet) define(name, shorthand, kind, usage string, get func() string, set func(string) error) *flag {
	f := &flag{owner: s, kind: kind, get: get, set: set, initial: get()}
	f.Flag = s.parser.VarPF(f, name, shorthand, usage)
	s.flags = append(s.flags, f)
	return f
}

// parse returns the words that follow the flags.
func (s *flagSet) parse(args []string) (rest []string, err error) {
	s.parser.ParseErrorsAllowlist.UnknownFlags = s.lenient
	err = s.parser.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		return nil, Help(s.usage + "\n\nFlags:\n" + s.parser.FlagUsages())
	}
	return append(rest, s.parser.Args()...), err
}

// readVariables fills each flag that the command line left out from its variable. A bad variable
// is not fatal, because it may not be meant for us: a Service named initd sets INITD_PORT.
func (s *flagSet) readVariables(getenv func(string) string) (problems []error) {
	for _, f := range s.flags {
		text := getenv(f.variable())
		if f.Changed || text == "" {
			continue
		}
		if err := f.set(text); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", f.variable(), err))
			continue
		}
		f.Changed = true
	}
	return problems
}

// args spells each flag that differs from its default, or is pinned.
func (s *flagSet) args() (args []string) {
	for _, f := range s.flags {
		text := f.get()
		if text == f.initial && (f.pinned == nil || !f.pinned()) {
			continue
		}
		if f.NoOptDefVal != "" && text == f.NoOptDefVal {
			args = append(args, "--"+f.Name)
		} else {
			args = append(args, "--"+f.Name+"="+text)
		}
	}
	return args
}

// variables spells each flag that differs from its default.
func (s *flagSet) variables() map[string]string {
	variables := map[string]string{}
	for _, f := range s.flags {
		if text := f.get(); text != f.initial {
			variables[f.variable()] = text
		}
	}
	return variables
}
