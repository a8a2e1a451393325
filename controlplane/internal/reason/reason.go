// Package reason is the one table of the reasons that Events, metrics and the plugin give, each with its sentence.
package reason

import "strings"

// Reason is a name that users see, so none may change.
type Reason string

// Topic is what a reason explains.
type Topic uint8

// The manual has a list for each topic.
const (
	OfPod Topic = iota
	OfMethod
	OfAdmission
)

type entry struct {
	topic Topic
	// sentence has %s for each of its subjects. It is empty if the reason has several causes, which then speak for themselves.
	sentence string
}

var table = map[Reason]entry{}

func (t Topic) define(name Reason, sentence string) Reason {
	table[name] = entry{t, sentence}
	return name
}

// Names lists the reasons of a topic, in no order.
func (t Topic) Names() (names []string) {
	for name, e := range table {
		if e.topic == t {
			names = append(names, string(name))
		}
	}
	return names
}

// Say puts the reason in plain words. It ignores a subject for which the sentence has no place.
func (r Reason) Say(subjects ...string) string {
	parts := strings.Split(table[r].sentence, "%s")
	for i := range min(len(subjects), len(parts)-1) {
		parts[i] += subjects[i]
	}
	return strings.Join(parts, "")
}

// Why a pod is left alone.
var (
	Finished         = OfPod.define("Finished", "finished")
	Deleting         = OfPod.define("Deleting", "being deleted")
	LongRunning      = OfPod.define("LongRunning", "never finishes: its restartPolicy is Always")
	OptedOut         = OfPod.define("OptedOut", "left alone: %s")
	ManagedElsewhere = OfPod.define("ManagedElsewhere", "left alone: the profile %s says so")
	TooLarge         = OfPod.define("TooLarge", "left alone: it has more than the limit of %s containers")
	NoSidecar        = OfPod.define("NoSidecar", "no sidecar to stop")
	NoWorkload       = OfPod.define("NoWorkload", "left alone: every container is a sidecar")
	SidecarRestarts  = OfPod.define("SidecarRestarts", "left alone: %s would only be restarted")
	KeptOnFailure    = OfPod.define("KeptOnFailure", "kept for debugging: %s failed")
)

// What a pod is waiting for.
var (
	WorkloadRunning   = OfPod.define("WorkloadRunning", "waiting for %s")
	WorkloadRetrying  = OfPod.define("WorkloadRetrying", "%s will be retried")
	WorkloadHeld      = OfPod.define("WorkloadHeld", "the workload is held until %s is ready")
	SidecarDown       = OfPod.define("SidecarDown", "%s %s, and the workload has not ended")
	MaybeSidecar      = OfPod.define("MaybeSidecar", "waiting for %s, although %s has ended. Is that a sidecar?")
	NativeSidecars    = OfPod.define("NativeSidecars", "the kubelet stops the sidecars once the workload has ended")
	Lingering         = OfPod.define("Lingering", "lingering until %s")
	SidecarNotRunning = OfPod.define("SidecarNotRunning", "waiting for %s to start, in order to stop it")
	NoPodIP           = OfPod.define("NoPodIP", "waiting for the pod's IP address")
	SidecarsEnded     = OfPod.define("SidecarsEnded", "waiting for the kubelet to end the pod")
)

// What becomes of a stop. WorkloadEnded is the only reason for one.
var (
	WorkloadEnded       = OfPod.define("WorkloadEnded", "stopping %s")
	StopWritten         = OfPod.define("StopWritten", "a call did not reach %s, so its stop is in the annotation %s")
	Signalled           = OfPod.define("Signalled", "no initd answers in %s, so an ephemeral container signals it")
	ImageReplaced       = OfPod.define("ImageReplaced", "gave %s the exit image, so that the kubelet stops it")
	CannotPullExitImage = OfPod.define("CannotPullExitImage", "%s was stopped, but the exit image did not run")
	Unreachable         = OfPod.define("Unreachable", "cannot reach initd in %s")
	Refused             = OfPod.define("Refused", "initd in %s refused the stop")
	NoInitd             = OfPod.define("NoInitd", "no initd in %s")
	CannotReplace       = OfPod.define("CannotReplace", "")
	LeftRunning         = OfPod.define("LeftRunning", "")
	NoController        = OfPod.define("NoController", "")
	DryRun              = OfPod.define("DryRun", "")
)

// What initd's exit code of 0 would hide.
var (
	SidecarRestarted = OfPod.define("SidecarRestarted", "%s failed and was restarted by initd (restarts: %s, last failure: exit code %s)")
	SidecarKilled    = OfPod.define("SidecarKilled", "%s had not stopped when its grace was over, and was killed")
	SidecarExitCode  = OfPod.define("SidecarExitCode", "%s itself exited %s, which initd did not pass on")
)

// What the webhook has to tell a pod's author.
var (
	MethodChosen      = OfPod.define("MethodChosen", "method %s, because %s")
	EntrypointGuessed = OfPod.define("EntrypointGuessed", "guessed the entrypoint of %s from its name and the profile %s")
	NativeExitCode    = OfPod.define("NativeExitCode", "the sidecars are native as asked, but %s")
	CannotPullInitd   = OfPod.define("CannotPullInitd", "cannot start: the node cannot pull %s, which holds initd")
	NotWrapped        = OfPod.define("NotWrapped", "")
	BadAnnotation     = OfPod.define("BadAnnotation", "")
)

// Why a pod got its method. All but the first two are objections to the other method.
var (
	Requested           = OfMethod.define("Requested", "%s says so")
	EntrypointsCertain  = OfMethod.define("EntrypointsCertain", "every sidecar's entrypoint is certain")
	TooManySidecars     = OfMethod.define("TooManySidecars", "the pod has more sidecars than the 16 that can have initd")
	EntrypointUncertain = OfMethod.define("EntrypointUncertain", "the entrypoint of %s is not certain")
	OwnNativeSidecar    = OfMethod.define("OwnNativeSidecar", "the native sidecar %s would outlive an ordinary proxy")
	NoPullSecret        = OfMethod.define("NoPullSecret", "Lastcall's image needs the pull Secret %s, which the pod does not name")
	PullFails           = OfMethod.define("PullFails", "the pod %s of this namespace cannot pull Lastcall's image")
	FileCapabilities    = OfMethod.define("FileCapabilities",
		"%s forbids privilege escalation, so its program would lose any file capability under initd")
	TightMemory              = OfMethod.define("TightMemory", "the memory limit of %s leaves no room for initd")
	OwnerReadsFirstContainer = OfMethod.define("OwnerReadsFirstContainer",
		"a hold would move a sidecar to containers[0], where the profile %s says that the pod's owner looks for the work")
	NativeUnavailable = OfMethod.define("NativeUnavailable",
		"the cluster has no native sidecars, or the chart value nativeSidecars is off")
	OwnRestartPolicy     = OfMethod.define("OwnRestartPolicy", "%s has a restart policy of its own")
	MayWaitForWorkload   = OfMethod.define("MayWaitForWorkload", "the startup probe or postStart hook of %s may wait for the workload")
	NeedsInitd           = OfMethod.define("NeedsInitd", "only initd can honour %s")
	OwnerNeedsContainers = OfMethod.define("OwnerNeedsContainers",
		"the profile %s says that the pod's owner needs its sidecars in spec.containers")
	MayNeedContainer        = OfMethod.define("MayNeedContainer", "the sidecars may need %s, which would start after them")
	MustFollowInitContainer = OfMethod.define("MustFollowInitContainer",
		"the proxy must start after %s, and so after the pod's own native sidecar")
	DeclinedByPod = OfMethod.define("DeclinedByPod", "the pod sets %s to false")
	OldCNIPlugin  = OfMethod.define("OldCNIPlugin",
		"the CNI plugin of this version of the mesh would not see %s among the init containers")
	MeshServesProbes = OfMethod.define("MeshServesProbes",
		"the mesh serves the HTTP probes of %s only while it is in spec.containers")
	FailurePolicy = OfMethod.define("FailurePolicy", "the Job's podFailurePolicy could match the exit code of %s")
)

// What the webhook has made of a pod. One that it leaves alone has the reason for that.
var (
	Injected        = OfAdmission.define("Injected", "")
	AlreadyInjected = OfAdmission.define("AlreadyInjected", "")
	LeftToReplace   = OfAdmission.define("LeftToReplace", "")
	Unreadable      = OfAdmission.define("Unreadable", "")
)
