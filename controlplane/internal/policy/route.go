package policy

import "errors"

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
