// Package options defines flags that are also INITD_* variables, and reads them as people type them.
package options

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/lastcall/lastcall/proto/human"
)

// Set is the flags of one command.
type Set struct {
	*pflag.FlagSet
	usage string
}

// Help is the error for --help. Its text is the help.
type Help string

func (h Help) Error() string { return string(h) }

// New returns an empty set. Parsing ends at "--" or at the first word that is not a flag.
func New(usage string) *Set {
	flags := pflag.NewFlagSet("initd", pflag.ContinueOnError)
	flags.SetInterspersed(false)
	flags.SetOutput(io.Discard)
	flags.SortFlags = false
	return &Set{FlagSet: flags, usage: usage}
}

// Parse reads the command line.
func (s *Set) Parse(args []string) error {
	err := s.FlagSet.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		return Help(s.usage + "\n\nFlags:\n" + s.FlagUsages())
	}
	return err
}

// ReadVariables fills each flag that the command line left out from its variable. A bad variable
// is not fatal, because it may not be meant for us: a Service named initd sets INITD_PORT.
func (s *Set) ReadVariables(prefix string) (problems []error) {
	s.VisitAll(func(flag *pflag.Flag) {
		variable := prefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		text := os.Getenv(variable)
		if flag.Changed || text == "" {
			return
		}
		if err := flag.Value.Set(text); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", variable, err))
			return
		}
		flag.Changed = true
	})
	return problems
}

// Func defines a flag that calls set each time that it is given.
func (s *Set) Func(name, shorthand, kind, initial, usage string, set func(string) error) *pflag.Flag {
	return s.VarPF(value{kind: kind, initial: initial, set: set}, name, shorthand, usage)
}

// Bool defines a switch whose default is *target. An unclear value turns it off.
func (s *Set) Bool(target *bool, name, shorthand, usage string) {
	flag := s.Func(name, shorthand, "bool", strconv.FormatBool(*target), usage, func(text string) (err error) {
		*target, err = human.Bool(text)
		return err
	})
	flag.NoOptDefVal = "true"
}

// Duration defines a flag whose default is *target.
func (s *Set) Duration(target *time.Duration, name, shorthand string, limit time.Duration, usage string) {
	s.Func(name, shorthand, "duration", target.String(), usage, func(text string) error {
		d, err := human.Duration(text, limit)
		if err == nil {
			*target = d
		}
		return err
	})
}

// Port defines a flag whose default is *target.
func (s *Set) Port(target *int, name, shorthand, usage string) {
	s.Func(name, shorthand, "port", strconv.Itoa(*target), usage, func(text string) error {
		port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
		if err != nil || port == 0 {
			return fmt.Errorf("%s is not a port from 1 to 65535", human.Quote(text))
		}
		*target = int(port)
		return nil
	})
}

// List defines a flag that may be repeated or comma-separated. It calls add for each item.
func (s *Set) List(name, kind, usage string, add func(string) error) {
	s.Func(name, "", kind, "", usage, func(text string) error {
		for _, item := range human.List(text) {
			if err := add(item); err != nil {
				return err
			}
		}
		return nil
	})
}

type value struct {
	kind, initial string
	set           func(string) error
}

func (v value) Set(text string) error { return v.set(text) }
func (v value) Type() string          { return v.kind }

func (v value) String() string {
	if v.initial == "0s" {
		return "0" // which pflag leaves out of the help
	}
	return v.initial
}
