// Package restart predicts whether the kubelet will run a container again. The controller and
// initd share it, so that both apply the same safety rule.
package restart

import "slices"

// Modes, spelt as in a pod spec.
const (
	Never     = "Never"
	OnFailure = "OnFailure"
	Always    = "Always"
)

// Policy is all that decides one container's restarts.
type Policy struct {
	// Mode is the container's restartPolicy if it has one, else the pod's.
	Mode  string `json:"mode"`
	Rules []Rule `json:"rules,omitempty"`
}

// Rule is an entry of restartPolicyRules.
type Rule struct {
	Operator  string  `json:"operator"`
	ExitCodes []int32 `json:"exitCodes,omitempty"`
	// WholePod is set if the rule restarts every container, not only its own.
	WholePod bool `json:"wholePod,omitempty"`
}

// Restarts reports whether the container runs again after exiting with code.
// Anything that it does not understand means yes.
func (p Policy) Restarts(code int32) bool {
	if slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.matches(code) }) {
		return true
	}
	switch p.Mode {
	case Never:
		return false
	case OnFailure:
		return code != 0
	}
	return true
}

// RestartsPod reports whether exiting with code may make every container of the pod run again.
func (p Policy) RestartsPod(code int32) bool {
	return slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.WholePod && r.matches(code) })
}

// CanRestartPod reports whether RestartsPod may hold for some exit code.
func (p Policy) CanRestartPod() bool {
	return slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.WholePod })
}

func (r Rule) matches(code int32) bool {
	switch r.Operator {
	case "In":
		return slices.Contains(r.ExitCodes, code)
	case "NotIn":
		return !slices.Contains(r.ExitCodes, code)
	}
	return true
}

// Dependent is a container that must end for good before a sidecar stops itself. The webhook
// hands initd a JSON list of them.
type Dependent struct {
	Name   string `json:"name"`
	Policy Policy `json:"restart"`
	// Sidecar is set if its exit code and time do not count as the workload's.
	Sidecar bool `json:"sidecar,omitempty"`
}
