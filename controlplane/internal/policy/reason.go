package policy

import (
	"fmt"
	"strings"
	"time"
)

// Reason names a verdict. Metrics and the CLI use these names.
type Reason string

// Why a pod is left alone.
const (
	Finished         Reason = "Finished"
	Deleting         Reason = "Deleting"
	LongRunning      Reason = "LongRunning"
	OptedOut         Reason = "OptedOut"
	ManagedElsewhere Reason = "ManagedElsewhere"
	TooLarge         Reason = "TooLarge"
	NoSidecar        Reason = "NoSidecar"
	NoWorkload       Reason = "NoWorkload"
	SidecarRestarts  Reason = "SidecarRestarts"
	KeptOnFailure    Reason = "KeptOnFailure"
)

// What a pod is waiting for.
const (
	WorkloadRunning   Reason = "WorkloadRunning"
	WorkloadRetrying  Reason = "WorkloadRetrying"
	Lingering         Reason = "Lingering"
	SidecarNotRunning Reason = "SidecarNotRunning"
	NoPodIP           Reason = "NoPodIP"
	SidecarsEnded     Reason = "SidecarsEnded"
)

// Why a pod whose workload has ended is left as it is.
const (
	NoInitd       Reason = "NoInitd"
	CannotReplace Reason = "CannotReplace"
	LeftRunning   Reason = "LeftRunning"
)

// WorkloadEnded is the only reason to stop a sidecar.
const WorkloadEnded Reason = "WorkloadEnded"

// String puts the verdict in plain words.
func (v Verdict) String() string {
	list := strings.Join(Names(v.Containers), ", ")
	containers := "container " + list
	if len(v.Containers) > 1 {
		containers = "containers " + list
	}
	switch v.Reason {
	case Finished:
		return "finished"
	case Deleting:
		return "being deleted"
	case LongRunning:
		return "never finishes: its restartPolicy is Always"
	case OptedOut:
		return "left alone: " + v.OptOut.String()
	case ManagedElsewhere:
		return "left alone: the profile " + v.Manager + " says so"
	case TooLarge:
		return fmt.Sprintf("left alone: it has more than the limit of %d containers", MaxContainers)
	case NoSidecar:
		return "no sidecar to stop"
	case NoWorkload:
		return "left alone: every container is a sidecar"
	case SidecarRestarts:
		return fmt.Sprintf("left alone: %s would only be restarted", list)
	case KeptOnFailure:
		return fmt.Sprintf("kept for debugging: %s failed", containers)
	case WorkloadRunning:
		return "waiting for " + containers
	case WorkloadRetrying:
		return containers + " will be retried"
	case Lingering:
		return "lingering until " + v.Due.UTC().Format(time.RFC3339)
	case SidecarNotRunning:
		return fmt.Sprintf("waiting for %s to start, in order to stop it", list)
	case NoPodIP:
		return "waiting for the pod's IP address"
	case SidecarsEnded:
		if len(v.Containers) > 0 {
			return fmt.Sprintf("the sidecars have stopped; %s must end without Lastcall", list)
		}
		return "waiting for the kubelet to end the pod"
	case WorkloadEnded:
		return "stopping " + list
	default:
		return string(v.Reason)
	}
}
