// Package names holds the names that initd and the controlplane must agree on.
// Running pods and built images depend on them, so none may change.
package names

import (
	"math"
	"time"
)

// initd listens on the first free port from FirstPort to LastPort, unless it is given one.
const (
	FirstPort = 4290
	LastPort  = 4297
)

// The time from the polite stop to SIGKILL.
const (
	DefaultGrace = 10 * time.Second
	MaxGrace     = time.Hour
)

// Prefix starts every annotation and label of ours.
const Prefix = "lastcall.dev/"

// Annotations that users set on a pod or its namespace. Enabled is also a label.
const (
	Enabled       = Prefix + "enabled"
	Sidecars      = Prefix + "sidecars"
	CommandPrefix = Prefix + "command."
	Grace         = Prefix + "grace"
	Linger        = Prefix + "linger"
	KeepOnFailure = Prefix + "keep-on-failure"
	HoldWorkload  = Prefix + "hold-workload"
	WrapWorkload  = Prefix + "wrap-workload"
	Port          = Prefix + "port"

	RestartSidecars = Prefix + "restart-sidecars"
	OrderShutdown   = Prefix + "order-shutdown"
	Method          = Prefix + "method"
	Workload        = Prefix + "workload"
)

// Stop is the annotation in which the controller leaves comma-separated tokens
// for sidecars that it cannot call.
const Stop = Prefix + "stop"

// Injected is the annotation in which injection records what it changed, so that it can be undone.
const Injected = Prefix + "injected"

// Warnings is the annotation in which the webhook leaves what it has to say, for the controller to make Events of.
const Warnings = Prefix + "warnings"

// Replaced is the annotation in which the controller records the sidecars that it has given the exit image.
const Replaced = Prefix + "replaced"

// PodIPHost, as the host of a readiness URL, stands for the address in PodIPVariable.
const (
	PodIPHost     = "pod-ip"
	PodIPVariable = "INITD_POD_IP"
)

// Ports lists the ports on which an initd that chose its own may be found.
func Ports() []int { return PortsFrom(FirstPort) }

// PortsFrom is Ports for an initd that was told where to begin.
func PortsFrom(first int) []int {
	var ports []int
	for port := first; port <= min(first+LastPort-FirstPort, math.MaxUint16); port++ {
		ports = append(ports, port)
	}
	return ports
}
