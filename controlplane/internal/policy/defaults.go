package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

// Cluster is what an installation says about every pod.
type Cluster struct {
	// Defaults are values for the annotations that neither a pod nor its namespace has.
	Defaults map[string]string
	// OptIn leaves out each namespace whose label does not turn Lastcall on.
	OptIn bool
}

// SetDefault takes KEY=VALUE, where the key may lack our prefix.
func (c *Cluster) SetDefault(assignment string) error {
	key, text, found := strings.Cut(assignment, "=")
	if !found {
		return fmt.Errorf("%s is not KEY=VALUE, such as grace=30s", human.Quote(assignment))
	}
	key = names.Prefix + strings.TrimPrefix(key, names.Prefix)
	if err := new(Annotations).read(key, text); err != nil {
		return fmt.Errorf("%s: %w", human.Quote(key), err)
	}
	if c.Defaults == nil {
		c.Defaults = map[string]string{}
	}
	c.Defaults[key] = text
	return nil
}

// Defaults are what a pod is told from outside. Its own annotations win over them.
type Defaults struct {
	Cluster, Namespace map[string]string
	// OptOut is set if the namespace's label keeps Lastcall away, whatever its pods say.
	OptOut OptOut
}

// OptOut is what keeps Lastcall away from a pod.
type OptOut uint8

// TurnedOff is by the pod, or by a default that it has not overruled.
const (
	NoOptOut OptOut = iota
	TurnedOff
	NamespaceOptedOut
	NamespaceNotOptedIn
)

func (o OptOut) String() string {
	switch o {
	case NamespaceOptedOut:
		return "the namespace has opted out"
	case NamespaceNotOptedIn:
		return "the namespace has not opted in"
	}
	return names.Enabled + " is off"
}

// DefaultsIn returns the defaults of a namespace's pods.
func (c Cluster) DefaultsIn(namespace *corev1.Namespace) Defaults {
	defaults := Defaults{Cluster: c.Defaults, Namespace: Ours(&namespace.ObjectMeta)}
	if _, labelled := namespace.Labels[names.Enabled]; c.OptIn && !labelled {
		defaults.OptOut = NamespaceNotOptedIn
	} else if optsOut(namespace.Labels) {
		defaults.OptOut = NamespaceOptedOut
	}
	return defaults
}

// LeftOut reports whether Lastcall keeps out of the namespace.
func (d Defaults) LeftOut() bool { return d.OptOut != NoOptOut }

func (d Defaults) isZero() bool { return len(d.Cluster)+len(d.Namespace) == 0 && !d.LeftOut() }

// Ours returns the annotations that somebody meant for Lastcall, rightly spelt or not. The label
// lastcall.dev/enabled counts as one.
func Ours(object *metav1.ObjectMeta) (ours map[string]string) {
	add := func(key, text string) {
		if ours == nil {
			ours = map[string]string{}
		}
		ours[key] = text
	}
	for key, text := range object.Annotations {
		if isMeantForUs(key) && !slices.Contains(writtenByUs, key) {
			add(key, text)
		}
	}
	if text, labelled := object.Labels[names.Enabled]; labelled && !optsOut(ours) {
		add(names.Enabled, text)
	}
	return ours
}

// optsOut reports whether labels or annotations ask Lastcall to keep away. So does an unclear
// value, since leaving a pod alone is the safe mistake.
func optsOut(metadata map[string]string) bool {
	text, present := metadata[names.Enabled]
	enabled, _ := human.Bool(text)
	return present && !enabled
}

// ReplaceRoute is what may be done to a sidecar that has no initd. It is a flag's value.
type ReplaceRoute string

// Under RouteAuto it is signalled, and its image is replaced only if its pod asks. Under RouteAny no pod need ask.
const (
	RouteOff  ReplaceRoute = "false"
	RouteAuto ReplaceRoute = "auto"
	RouteAny  ReplaceRoute = "true"
)

// On reports whether anything may.
func (r ReplaceRoute) On() bool { return r == RouteAuto || r == RouteAny }

func (r *ReplaceRoute) String() string { return string(*r) }

// Type is for the help.
func (r *ReplaceRoute) Type() string { return "string" }

// Set takes the chart's value.
func (r *ReplaceRoute) Set(text string) error {
	if *r = ReplaceRoute(text); !r.On() && *r != RouteOff {
		return errors.New("use auto, true or false")
	}
	return nil
}
