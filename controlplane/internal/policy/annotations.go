package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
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
// Under MethodReplace it changes nothing.
const (
	MethodAuto    Method = "auto"
	MethodInitd   Method = "initd"
	MethodNative  Method = "native"
	MethodReplace Method = "replace"
)

// Annotations are what a pod's annotations ask for, and the defaults behind them.
type Annotations struct {
	OptOut        OptOut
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

// Annotation is one that users set.
type Annotation struct {
	Key string
	// Syntax names a definition in the chart's schema.
	Syntax string
	// read is nil for a key that holds a container's name.
	read func(a *Annotations, text string) error
}

// Table defines each annotation. `make generate` writes the chart's schema from it, and a test holds the manual to it.
var Table = []Annotation{
	{names.Enabled, "flagValue", (*Annotations).readEnabled},
	{names.Sidecars, "namesValue", func(a *Annotations, text string) error { return set(&a.Sidecars, readNames, text) }},
	{names.Workload, "namesValue", func(a *Annotations, text string) error { return set(&a.Workload, readNames, text) }},
	{names.CommandPrefix + "<container>", "commandValue", nil},
	{names.Method, "methodValue", func(a *Annotations, text string) error { return set(&a.Method, readMethod, text) }},
	{names.HoldWorkload, "flagValue", func(a *Annotations, text string) error { return set(&a.HoldWorkload, readOptionalBool, text) }},
	{names.WrapWorkload, "flagValue", func(a *Annotations, text string) error { return set(&a.WrapWorkload, human.Bool, text) }},
	{names.Grace, "timeValue", (*Annotations).readGrace},
	{names.Linger, "timeValue", func(a *Annotations, text string) error { return set(&a.Linger, readLinger, text) }},
	{names.KeepOnFailure, "flagValue", func(a *Annotations, text string) error { return set(&a.KeepOnFailure, human.Bool, text) }},
	{names.RestartSidecars, "flagValue", func(a *Annotations, text string) error { return set(&a.RestartSidecars, human.Bool, text) }},
	{names.OrderShutdown, "flagValue", func(a *Annotations, text string) error { return set(&a.OrderShutdown, human.Bool, text) }},
	{names.Port, "portValue", func(a *Annotations, text string) error { return set(&a.Port, readPort, text) }},
}

// noAnnotations is what most pods have, so they share it.
var noAnnotations = Annotations{Grace: names.DefaultGrace, RestartSidecars: true, OrderShutdown: true, Method: MethodAuto}

// readAnnotations never fails: a value that is unclear keeps its default and adds a warning.
func (p *Pod) readAnnotations(defaults Defaults) *Annotations {
	if len(p.written) == 0 && defaults.isZero() {
		return &noAnnotations
	}
	a := noAnnotations
	a.readAll("default", defaults.Cluster)
	a.readAll("namespace annotation", defaults.Namespace)
	a.readAll("annotation", p.written)
	a.OptOut = cmp.Or(defaults.OptOut, a.OptOut)
	p.checkNames(&a)
	return &a
}

func (a *Annotations) readAll(source string, annotations map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if err := a.read(key, annotations[key]); err != nil {
			a.warn(source, key, err)
		}
	}
}

func (a *Annotations) warn(source, key string, err error) {
	if len(a.Warnings) < maxWarnings {
		a.Warnings = append(a.Warnings, fmt.Sprintf("%s %s: %v", source, human.Quote(key), err))
	}
}

func (a *Annotations) read(key, text string) error {
	if container, ok := strings.CutPrefix(key, names.CommandPrefix); ok {
		return a.readCommand(container, text)
	}
	for _, known := range Table {
		if known.Key == key {
			return known.read(a, text)
		}
	}
	return unknownKey(key)
}

// set leaves the field as it is if the text is unclear.
func set[T bool | *bool | int | time.Duration | Method | []string](field *T, read func(string) (T, error), text string) error {
	value, err := read(text)
	if err == nil {
		*field = value
	}
	return err
}

func (a *Annotations) readEnabled(text string) error {
	enabled, err := human.Bool(text)
	a.OptOut = NoOptOut
	if !enabled {
		a.OptOut = TurnedOff
	}
	if err != nil {
		return fmt.Errorf("%w, so the pod is left alone", err)
	}
	return nil
}

func (a *Annotations) readGrace(text string) error {
	grace, err := human.Duration(text, names.MaxGrace)
	if err == nil {
		a.Grace, a.GraceGiven = grace, true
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
	if !slices.Contains([]Method{MethodAuto, MethodInitd, MethodNative, MethodReplace}, method) {
		return "", fmt.Errorf("%s is not auto, initd, native or replace", human.Quote(text))
	}
	return method, nil
}

func readNames(text string) ([]string, error) {
	return slices.Compact(slices.Sorted(slices.Values(human.List(text)))), nil
}

func readPort(text string) (int, error) {
	port, err := human.Port(text)
	if err != nil || port < lowestPort {
		return 0, fmt.Errorf("%s is not a port from %d to 65535", human.Quote(text), lowestPort)
	}
	return port, nil
}

// readCommand takes a JSON list, or words with a shell's quoting. It expands nothing.
func (a *Annotations) readCommand(container, text string) (err error) {
	var command []string
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "[") {
		err = json.Unmarshal([]byte(text), &command)
	} else {
		command, err = shellquote.Split(text)
	}
	if err != nil || len(command) == 0 || command[0] == "" {
		return fmt.Errorf(`%s is not a command such as /bin/agent or ["/bin/agent", "run"]`, human.Quote(text))
	}
	if a.Commands == nil {
		a.Commands = map[string][]string{}
	}
	a.Commands[container] = command
	return nil
}

// writtenByUs are the annotations that are no settings.
var writtenByUs = []string{names.Stop, names.Injected, names.Warnings, names.Replaced}

var withoutSeparators = strings.NewReplacer("-", "", "_", "")

// isMeantForUs also accepts a key whose domain is only nearly ours, such as lastcall.io.
func isMeantForUs(key string) bool {
	domain, _, _ := strings.Cut(strings.ToLower(key), "/")
	return domain == "lastcall" || strings.HasPrefix(withoutSeparators.Replace(domain), "lastcall.")
}

func unknownKey(key string) error {
	_, name, _ := strings.Cut(strings.ToLower(key), "/")
	name = withoutSeparators.Replace(name)
	for _, known := range Table {
		if strings.HasPrefix(name, strings.TrimPrefix(known.Key, names.Prefix)[:3]) {
			return fmt.Errorf("unknown key; did you mean %s?", known.Key)
		}
	}
	return errors.New("unknown key")
}

// Misplaced warns of our settings on an object such as a Job, which its pods do not inherit.
func Misplaced(kind string, object, podTemplate *metav1.ObjectMeta) (warnings []string) {
	effective := Ours(podTemplate)
	for _, key := range slices.Sorted(maps.Keys(Ours(object))) {
		if _, alsoThere := effective[key]; !alsoThere && len(warnings) < maxWarnings {
			warnings = append(warnings, fmt.Sprintf("%s has no effect on the %s itself; move it to the pod template's metadata",
				human.Quote(key), kind))
		}
	}
	return warnings
}
