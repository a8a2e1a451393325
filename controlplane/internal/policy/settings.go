package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/proto/human"
	"github.com/lastcall/lastcall/proto/names"
)

const (
	maxLinger   = 24 * time.Hour
	maxWarnings = 10
	// lowestPort is the first that a sidecar can listen on without privileges.
	lowestPort = 1024
)

// Settings is what a pod's annotations ask for.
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
	Sidecars []string
	Commands map[string][]string
	// Warnings name each annotation that was not understood.
	Warnings []string
}

// OptsOut reports whether labels or annotations ask Lastcall to keep away. So does an unclear
// value, since leaving a pod alone is the safe mistake.
func OptsOut(metadata map[string]string) bool {
	text, present := metadata[names.Enabled]
	enabled, _ := human.Bool(text)
	return present && !enabled
}

// ReadSettings never fails: a value that is unclear keeps its default and adds a warning.
func ReadSettings(pod *corev1.Pod) Settings {
	s := Settings{
		Grace: names.DefaultGrace, RestartSidecars: true, OrderShutdown: true,
		Disabled: OptsOut(pod.Annotations) || OptsOut(pod.Labels),
	}
	for _, key := range slices.Sorted(maps.Keys(pod.Annotations)) {
		if err := s.read(pod, key, pod.Annotations[key]); err != nil && len(s.Warnings) < maxWarnings {
			s.Warnings = append(s.Warnings, fmt.Sprintf("annotation %s: %v", human.Quote(key), err))
		}
	}
	return s
}

func (s *Settings) read(pod *corev1.Pod, key, text string) (err error) {
	switch key {
	case names.Enabled:
		if _, err = human.Bool(text); err != nil {
			return fmt.Errorf("%w, so the pod is left alone", err)
		}
	case names.KeepOnFailure:
		s.KeepOnFailure, err = human.Bool(text)
	case names.WrapWorkload:
		s.WrapWorkload, err = human.Bool(text)
	case names.HoldWorkload:
		var hold bool
		if hold, err = human.Bool(text); err == nil {
			s.HoldWorkload = &hold
		}
	case names.RestartSidecars:
		s.RestartSidecars, err = onByDefault(text)
	case names.OrderShutdown:
		s.OrderShutdown, err = onByDefault(text)
	case names.Grace:
		var grace time.Duration
		if grace, err = human.Duration(text, names.MaxGrace); err == nil {
			s.Grace, s.GraceGiven = grace, true
		}
	case names.Linger:
		s.Linger, err = human.Duration(text, maxLinger)
	case names.Port:
		s.Port, err = readPort(text)
	case names.Sidecars:
		return s.readSidecars(pod, text)
	case names.Stop, names.Injected:
	default:
		if container, ok := strings.CutPrefix(key, names.CommandPrefix); ok {
			return s.readCommand(pod, container, text)
		}
		return misspelling(key)
	}
	return err
}

func onByDefault(text string) (bool, error) {
	on, err := human.Bool(text)
	return on || err != nil, err
}

func readPort(text string) (int, error) {
	port, err := human.Port(text)
	if err != nil || port < lowestPort {
		return 0, fmt.Errorf("%s is not a port from %d to 65535", human.Quote(text), lowestPort)
	}
	return port, nil
}

func (s *Settings) readSidecars(pod *corev1.Pod, text string) error {
	var unknown []string
	for _, name := range human.List(text) {
		switch {
		case !hasContainer(pod, name):
			unknown = append(unknown, name)
		case !slices.Contains(s.Sidecars, name):
			s.Sidecars = append(s.Sidecars, name)
		}
	}
	if len(unknown) > 0 {
		return fmt.Errorf("the pod has no container named %s", human.Quote(strings.Join(unknown, ",")))
	}
	return nil
}

// readCommand takes a JSON list, or words with a shell's quoting. It expands nothing.
func (s *Settings) readCommand(pod *corev1.Pod, container, text string) (err error) {
	if !hasContainer(pod, container) {
		return fmt.Errorf("the pod has no container named %s", human.Quote(container))
	}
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

func hasContainer(pod *corev1.Pod, name string) bool {
	named := func(c corev1.Container) bool { return c.Name == name }
	return slices.ContainsFunc(pod.Spec.Containers, named) || slices.ContainsFunc(pod.Spec.InitContainers, named)
}

var knownKeys = []string{
	names.Enabled, names.Sidecars, names.CommandPrefix + "<container>", names.Grace, names.Linger,
	names.KeepOnFailure, names.HoldWorkload, names.WrapWorkload, names.Port, names.RestartSidecars, names.OrderShutdown,
}

// misspelling returns an error for a key that seems meant for us, and nil for anyone else's.
func misspelling(key string) error {
	loosely := strings.NewReplacer("-", "", "_", "")
	domain, name, _ := strings.Cut(strings.ToLower(key), "/")
	if !strings.HasPrefix(loosely.Replace(domain), "lastcall.") && domain != "lastcall" {
		return nil
	}
	name = loosely.Replace(name)
	for _, known := range knownKeys {
		if strings.HasPrefix(name, strings.TrimPrefix(known, names.Prefix)[:3]) {
			return fmt.Errorf("unknown key; did you mean %s?", known)
		}
	}
	return errors.New("unknown key")
}
