package launch

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/human"
)

// The kinds of flag. Each reads its value as people type it.

func (s *flagSet) text(field *string, name, usage string) *flag {
	return s.define(name, "", "string", usage, func() string { return *field }, func(text string) error {
		*field = text
		return nil
	})
}

func (s *flagSet) startErrorFile(field *string) {
	s.text(field, "start-error-file", "if the command cannot be found, write the cause here and exit 128, as a container runtime does")
}

// bool takes an unclear value for false.
func (s *flagSet) bool(field *bool, name, shorthand, usage string) {
	f := s.define(name, shorthand, "bool", usage, func() string { return strconv.FormatBool(*field) }, func(text string) (err error) {
		*field, err = human.Bool(text)
		return err
	})
	f.NoOptDefVal = "true"
}

func (s *flagSet) duration(field *time.Duration, name, shorthand string, limit time.Duration, usage string) *flag {
	return s.define(name, shorthand, "duration", usage, func() string { return field.String() }, func(text string) error {
		duration, err := human.Duration(text, limit)
		if err == nil {
			*field = duration
		}
		return err
	})
}

func (s *flagSet) port(field *int, name, shorthand, usage string) {
	s.define(name, shorthand, "port", usage, func() string { return strconv.Itoa(*field) }, func(text string) error {
		port, err := human.Port(text)
		if err == nil {
			*field = port
		}
		return err
	})
}

// list may be repeated or comma-separated.
func (s *flagSet) list(name, kind, usage string, items func() []string, add func(string) error) {
	s.define(name, "", kind, usage, func() string { return strings.Join(items(), ",") }, func(text string) error {
		for _, item := range human.List(text) {
			if err := add(item); err != nil {
				return err
			}
		}
		return nil
	})
}

// url may be empty, which overrides the image's variable.
func (s *flagSet) url(field *string, name, usage string) *flag {
	return s.define(name, "", "url", usage, func() string { return *field }, func(text string) error {
		if err := ValidateURL(text); text != "" && err != nil {
			return err
		}
		*field = text
		return nil
	})
}

func (s *flagSet) urls(field *[]string, name, usage string) {
	s.list(name, "url", usage, func() []string { return *field }, func(text string) error {
		err := ValidateURL(text)
		if err == nil {
			*field = append(*field, text)
		}
		return err
	})
}

// ValidateURL rejects a URL that initd could never call.
func ValidateURL(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "tcp" {
		return fmt.Errorf("%s is not an http, https or tcp URL", human.Quote(address))
	}
	return nil
}
