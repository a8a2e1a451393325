package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/lastcall/lastcall/proto/human"
	"github.com/lastcall/lastcall/proto/names"
)

const (
	maxLinger   = 24 * time.Hour
	maxWarnings = 10
	// lowestPort is the first that a sidecar can listen on without privileges.
	lowestPort = 1024
)

// Method is how a pod's sidecars get to stop.
type Method string

// The methods. Under MethodNative the webhook moves the sidecars among the init containers, where the kubelet stops them.
const (
	MethodAuto   Method = "auto"
	MethodInitd  Method = "initd"
	MethodNative Method = "native"
)

// Settings is what a pod's annotations ask for, and the defaults behind them.
type Settings struct {
	Disabled      bool
	KeepOnFailure bool
	WrapWorkload  bool
	// These two are true by default.
	RestartSidecars, OrderShutdown bool
	// HoldWorkload is nil if each sidecar's profile decides.
	HoldWorkload *bool
	// Grace is the default unless GraceGiven. Pod.GraceFor has the last word.
	Grace      time.Duration
	GraceGiven bool
	Linger     time.Duration
	// Port is 0 for the default.
	Port     int
	Method   Method
	Sidecars []string
	// Workload, unless it is empty, makes every other container a sidecar.
	Workload []string
	Commands map[string][]string
	// Warnings name each annotation that was not understood.
	Warnings []string
}

// readSettings never fails: a value that is unclear keeps its default and adds a warning.
func (p *Pod) readSettings(defaults Defaults) Settings {
	s := Settings{Grace: names.DefaultGrace, RestartSidecars: true, OrderShutdown: true, Method: MethodAuto}
	s.readAll("default", defaults.Cluster)
	s.readAll("namespace annotation", defaults.Namespace)
	s.readAll("annotation", p.annotations)
	s.Disabled = s.Disabled || defaults.LeftOut
	p.checkNames(&s)
	return s
}

func (s *Settings) readAll(source string, annotations map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if err := s.read(key, annotations[key]); err != nil {
			s.warn(source, key, err)
		}
	}
}

func (s *Settings) warn(source, key string, err error) {
	if len(s.Warnings) < maxWarnings {
		s.Warnings = append(s.Warnings, fmt.Sprintf("%s %s: %v", source, human.Quote(key), err))
	}
}

func (s *Settings) read(key, text string) error {
	switch key {
	case names.Enabled:
		return s.readEnabled(text)
	case names.KeepOnFailure:
		return set(&s.KeepOnFailure, human.Bool, text)
	case names.WrapWorkload:
		return set(&s.WrapWorkload, human.Bool, text)
	case names.HoldWorkload:
		return set(&s.HoldWorkload, readOptionalBool, text)
	case names.RestartSidecars:
		return set(&s.RestartSidecars, human.Bool, text)
	case names.OrderShutdown:
		return set(&s.OrderShutdown, human.Bool, text)
	case names.Grace:
		return s.readGrace(text)
	case names.Linger:
		return set(&s.Linger, readLinger, text)
	case names.Port:
		return set(&s.Port, readPort, text)
	case names.Method:
		return set(&s.Method, readMethod, text)
	case names.Sidecars:
		s.Sidecars = readNames(text)
		return nil
	case names.Workload:
		s.Workload = readNames(text)
		return nil
	}
	if container, ok := strings.CutPrefix(key, names.CommandPrefix); ok {
		return s.readCommand(container, text)
	}
	return unknownKey(key)
}

// set leaves the field as it is if the text is unclear.
func set[T bool | *bool | int | time.Duration | Method](field *T, read func(string) (T, error), text string) error {
	value, err := read(text)
	if err == nil {
		*field = value
	}
	return err
}

func (s *Settings) readEnabled(text string) error {
	enabled, err := human.Bool(text)
	s.Disabled = !enabled
	if err != nil {
		return fmt.Errorf("%w, so the pod is left alone", err)
	}
	return nil
}

func (s *Settings) readGrace(text string) error {
	grace, err := human.Duration(text, names.MaxGrace)
	if err == nil {
		s.Grace, s.GraceGiven = grace, true
	}
	return err
}

func readOptionalBool(text string) (*bool, error) {
	value, err := human.Bool(text)
	return &value, err
}

func readLinger(text string) (time.Duration, error) { return human.Duration(text, maxLinger) }

func readMethod(text string) (Method, error) {
	method := Method(strings.ToLower(strings.Join(human.List(text), " ")))
	if !slices.Contains([]Method{MethodAuto, MethodInitd, MethodNative}, method) {
		return "", fmt.Errorf("%s is not auto, initd or native", human.Quote(text))
	}
	return method, nil
}

func readNames(text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(human.List(text))))
}

func readPort(text string) (int, error) {
	port, err := human.Port(text)
	if err != nil || port < lowestPort {
		return 0, fmt.Errorf("%s is not a port from %d to 65535", human.Quote(text), lowestPort)
	}
	return port, nil
}

// readCommand takes a JSON list, or words with a shell's quoting. It expands nothing.
func (s *Settings) readCommand(container, text string) (err error) {
	var command []string
	if text = strings.TrimSpace(text); strings.HasPrefix(text, "[") {
		err = json.Unmarshal([]byte(text), &command)
	} else {
		command, err = shellquote.Split(text)
	}
	if err != nil || len(command) == 0 || command[0] == "" {
		return fmt.Errorf(`%s is not a command such as /bin/agent or ["/bin/agent", "run"]`, human.Quote(text))
	}
	if s.Commands == nil {
		s.Commands = map[string][]string{}
	}
	s.Commands[container] = command
	return nil
}
