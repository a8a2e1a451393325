// Package robustness runs a random mix of Jobs under faults, records what the API showed, and then
// checks that history. The checker shares no code with Lastcall.
package robustness

import (
	"slices"
	"time"
)

// History is all that the checker knows of a run.
type History struct {
	Plans        []Plan
	Faults       []Fault
	Observations []Observation
	// Refused are the UIDs of the pods with an Event that says why they are left.
	Refused []string
	// Logs has the lines of each container at the end, by the name of its Job. A deleted pod has none.
	Logs map[string]map[string][]string
}

// Plan is what a Job was asked to do.
type Plan struct {
	Name string
	// ExitCode is what its container "main" ends with, for good.
	ExitCode  int32
	OnFailure bool
	// FastPath is set if the pod has tombstones. Its sidecars may then exit in the same instant as the workload.
	FastPath bool
	// Swapped is set if initd came with the proxy's image.
	Swapped bool
	// Replace is set if it asks to be admitted as it is, and ended by a signal or the exit image.
	Replace bool
	Fault   JobFault
	Trait   Trait
	// MustLog has a line that each of these containers must have written by the end.
	MustLog map[string]string
	// HasTwin is set if the same Job also ran opted out, under TwinName.
	HasTwin bool
}

// TwinName is the name of the Job's twin.
func (p Plan) TwinName() string { return p.Name + "-twin" }

func (p Plan) canRun(work Container) bool {
	return work.Exit == nil || p.OnFailure && work.Exit.Code != 0
}

// mayBeLeft takes no Event for an excuse if the image has initd. An outage can only delay that pod's end.
func (p Plan) mayBeLeft(o Observation, refused []string) bool {
	return !p.Swapped && slices.Contains(refused, o.UID)
}

// Trait is something about a pod that the usual injection would harm. It is empty for most.
type Trait string

// The traits.
const (
	NativeUploader     Trait = "a native uploader of its own"
	FlushScript        Trait = "a script that flushes after the work"
	DumpNamedByDefault Trait = "a dump that its namespace calls a sidecar"
	FileCapability     Trait = "a workload with a file capability"
	ReadsFirst         Trait = "an owner that reads containers[0]"
	ReadsNativeCodes   Trait = "an owner that reads a native sidecar's exit code"
)

// JobFault is what is done to one Job. It is empty for most.
type JobFault string

// The faults of one Job.
const (
	DropPort        JobFault = "drop initd's port"
	RejectPort      JobFault = "reject initd's port"
	DeleteAtWork    JobFault = "delete a pod that then saves a checkpoint"
	DeleteThrottled JobFault = "delete a pod that saves it at a CPU limit of 10m"
	DeleteInHold    JobFault = "delete a pod during the hold"
	KillSidecar     JobFault = "SIGKILL a sidecar's container"
	CrashSidecar    JobFault = "crash a sidecar's program"
	KillSandbox     JobFault = "SIGKILL a pod's sandbox"
)

func (f JobFault) deletes() bool {
	return f == DeleteAtWork || f == DeleteThrottled || f == DeleteInHold
}

// cutsShort reports whether the kubelet stops all of the pod's containers at once.
func (f JobFault) cutsShort() bool { return f.deletes() || f == KillSandbox }

// interrupts reports whether the fault ends a container before its time.
func (f JobFault) interrupts() bool { return f.cutsShort() || f == KillSidecar || f == CrashSidecar }

// Fault is something that was done to the whole cluster.
type Fault struct {
	Name string
	At   time.Time
}

// KillKubelet is the one Fault that can excuse anything.
const KillKubelet = "SIGKILL the kubelet"

// Observation is one version of a Job's pod.
type Observation struct {
	Job, UID, IP, Phase string
	Created, Seen       time.Time
	Deleting, Gone      bool
	// Unmanaged is set if a sidecar that could have initd has none, and is not native.
	// Unless the pod asked for that, the webhook missed it.
	Unmanaged  bool
	Containers []Container
}

// Over reports whether the pod holds no resources any more.
func (o Observation) Over() bool { return o.Gone || o.Phase == "Succeeded" || o.Phase == "Failed" }

func (o Observation) replaced() bool {
	return slices.ContainsFunc(o.Containers, func(c Container) bool { return c.Replaced })
}

func (o Observation) signalled() bool {
	return slices.ContainsFunc(o.Containers, func(c Container) bool { return c.Signalled })
}

func (o Observation) with(roles ...Role) []Container {
	return slices.DeleteFunc(slices.Clone(o.Containers), func(c Container) bool { return !slices.Contains(roles, c.Role) })
}

// Role is what a container is for.
type Role string

// The roles. Installer is Lastcall's init container, and OwnInit is any other.
const (
	Workload      Role = "workload"
	Sidecar       Role = "sidecar"
	NativeSidecar Role = "native sidecar"
	Installer     Role = "installer"
	OwnInit       Role = "init"
)

// Container is one container's state in an Observation.
type Container struct {
	Name string
	Role Role
	// Replaced is set once its spec has the exit image, and Signalled once an ephemeral container has it for its target.
	Replaced, Signalled bool
	// Exit is nil unless it has exited. LastExit is that of the run before.
	Exit, LastExit *Exit
}

// Exit is how one run of a container ended. The API gives its time in whole seconds.
type Exit struct {
	Code            int32
	Reason, Message string
	At              time.Time
}

func (e *Exit) is(code int32) bool { return e != nil && e.Code == code }

// firstPods returns every version of the first pod that each Job had.
func (h History) firstPods() map[string][]Observation {
	pods := map[string][]Observation{}
	for _, o := range h.Observations {
		if versions := pods[o.Job]; len(versions) == 0 || versions[0].UID == o.UID {
			pods[o.Job] = append(versions, o)
		}
	}
	return pods
}
