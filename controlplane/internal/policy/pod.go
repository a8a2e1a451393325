package policy

import (
	"cmp"
	"hash/fnv"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/restart"
)

// MaxContainers bounds the work on a pod, in which each container is compared with the others.
const MaxContainers = 500

// HasTooManyContainers does not count the init container that we add.
func HasTooManyContainers(spec *corev1.PodSpec) bool {
	count := len(spec.Containers) + len(spec.InitContainers)
	if podspec.Find(spec.InitContainers, installation.Installer) != nil {
		count--
	}
	return count > MaxContainers
}

// Pod is all that Lastcall needs of a pod. The controller caches one for each pod, so its size counts.
type Pod struct {
	Namespace, Name string
	UID             types.UID
	IP              string
	// Annotations may be shared with other pods.
	Annotations *Annotations
	// Containers are spec.containers, in order. Init and ephemeral containers play no part.
	Containers []Container
	// Manager is set if the pod belongs to a tool that must not have it changed.
	Manager *profile.Profile
	// StopTokens is the value of the stop annotation.
	StopTokens       string
	TerminationGrace time.Duration

	LongRunning, Final, Deleting bool
	// TooLarge is set for a pod with too many containers. Its summary has none.
	TooLarge bool
	// CanRestartAll is set if a rule can make every container run again, RestartingAll if one is.
	CanRestartAll, RestartingAll bool
	// Restarts is the sum that a Job holds against its backoffLimit.
	Restarts int32
	shared   unique.Handle[sharedFacts]
	attempts map[string][]attempt

	// written are our annotations, as the pod itself has them. initContainers is kept only to check the names in those.
	written        map[string]string
	initContainers []string
}

// Container is a container's role and state.
type Container struct {
	Name string
	// Restart may be shared with other containers.
	Restart *restart.Policy
	// Sidecar is nil for the workload, and for a container that is Ignored: neither waited for nor stopped. It is shared too.
	Sidecar *Sidecar
	// asSidecar is what Sidecar is if the settings make the container one.
	asSidecar *Sidecar

	// Run changes with each run of the container.
	Run RunID
	// changedAt is when it started to run or exited, in Unix seconds, or 0. The API has no more precision.
	changedAt   uint32
	ExitCode    int32
	State       State
	Ready       bool
	Ignored     bool
	Replacement Replacement
	traits      sidecarTraits
}

// sidecarTraits are what a container has in common with a sidecar.
type sidecarTraits uint8

const (
	runsKnownProgram sidecarTraits = 1 << iota
	serves
	// namedByDefault is for the first container of a workload, which a default would have made a sidecar.
	namedByDefault
)

func traitsOf(pod *corev1.Pod, spec *corev1.Container, profiles profile.Set) (found sidecarTraits) {
	if profiles.Resemblance(spec) != "" && profiles.CertainlyRunBy(&pod.ObjectMeta, spec) != nil {
		found |= runsKnownProgram
	}
	if len(spec.Ports) > 0 || spec.ReadinessProbe != nil {
		found |= serves
	}
	return found
}

// RunID stands for a container's ID, in a tenth of the space. Every replica works out the same one.
type RunID uint64

// RunOf returns the RunID for a container's ID.
func RunOf(containerID string) RunID {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(containerID)) // cannot fail
	return RunID(hash.Sum64())
}

func (r RunID) String() string { return strconv.FormatUint(uint64(r), 16) }

// State is what the kubelet last said of a container.
type State uint8

// NotStarted is also the state of a container with no status.
const (
	NotStarted State = iota
	Running
	Exited
	BackingOff
)

// Ended reports whether the kubelet is done with the container for good.
func (c Container) Ended() bool {
	return c.State == Exited && !c.Restart.Restarts(c.ExitCode)
}

func (c Container) changed() time.Time {
	if c.changedAt == 0 {
		return time.Time{}
	}
	return time.Unix(int64(c.changedAt), 0)
}

func unixSeconds(t metav1.Time) uint32 { return uint32(min(max(0, t.Unix()), math.MaxUint32)) }

// EndedByOwner reports whether the container is Ignored for that reason, and so serves no other container.
func (c Container) EndedByOwner() bool { return c.Ignored && c.asSidecar.Profile.EndedByOwner }

// IsWorkload reports whether the sidecars wait for the container.
func (c Container) IsWorkload() bool { return c.Sidecar == nil && !c.Ignored }

// Summarize reduces a pod to what Decide reads. See WithDefaults for what its namespace adds.
func Summarize(pod *corev1.Pod, profiles profile.Set) *Pod {
	tooLarge := HasTooManyContainers(&pod.Spec)
	if tooLarge {
		pod = new(*pod)
		pod.Spec.Containers, pod.Spec.InitContainers = nil, nil
	}
	summary := &Pod{
		Namespace:        intern(pod.Namespace),
		Name:             pod.Name,
		UID:              pod.UID,
		IP:               pod.Status.PodIP,
		written:          Ours(&pod.ObjectMeta),
		Containers:       make([]Container, len(pod.Spec.Containers)),
		Manager:          profiles.Manager(&pod.ObjectMeta),
		StopTokens:       pod.Annotations[names.Stop],
		TerminationGrace: TerminationGrace(pod.Spec.TerminationGracePeriodSeconds),
		LongRunning:      pod.Spec.RestartPolicy != corev1.RestartPolicyNever && pod.Spec.RestartPolicy != corev1.RestartPolicyOnFailure,
		Final:            pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
		Deleting:         pod.DeletionTimestamp != nil,
		TooLarge:         tooLarge,
		shared:           unique.Make(sharedFactsOf(pod, profiles)),
		attempts:         readAttempts(pod),
		RestartingAll: slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.AllContainersRestarting && c.Status == corev1.ConditionTrue
		}),
	}
	observe := func(spec *corev1.Container, statuses []corev1.ContainerStatus) Container {
		c := Container{Name: intern(spec.Name), Restart: restartPolicy(pod, spec)}
		status := podspec.StatusOf(statuses, spec.Name)
		c.readStatus(status)
		summary.Restarts += status.RestartCount
		summary.CanRestartAll = summary.CanRestartAll || c.Restart.CanRestartPod()
		summary.RestartingAll = summary.RestartingAll || c.State == Exited && c.Restart.RestartsPod(c.ExitCode)
		return c
	}
	for i := range pod.Spec.InitContainers {
		observe(&pod.Spec.InitContainers[i], pod.Status.InitContainerStatuses)
		if summary.written != nil {
			summary.initContainers = append(summary.initContainers, pod.Spec.InitContainers[i].Name)
		}
	}
	replaced, volumes := readReplaced(pod), kindsOfVolumes(pod)
	mayHang, original := hasExit(pod), sync.OnceValue(func() sets.Set[string] { return containersAsCreated(pod) })
	for i := range pod.Spec.Containers {
		spec := &pod.Spec.Containers[i]
		c, sidecar := observe(spec, pod.Status.ContainerStatuses), describeSidecar(pod, spec, profiles, volumes)
		if record, found := replaced[spec.Name]; found {
			c.Replacement, sidecar.Profile = record.progress(pod, spec), cmp.Or(profiles.Named(record.Profile), sidecar.Profile)
		}
		if mayHang && c.State == Running && !sidecar.Selected && sidecar.Initd != InjectedInitd {
			sidecar.whySuspected = suspicionFromSpec(spec, profiles, original())
		}
		c.traits = traitsOf(pod, spec, profiles)
		c.asSidecar = share(sidecar)
		summary.Containers[i] = c
	}
	summary.assignRoles(Defaults{})
	return summary
}

// hasExit spares most pods the work on facts that matter only to one that may hang.
func hasExit(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated != nil })
}

// intern lets pods share a name that many of them have.
func intern(name string) string { return unique.Make(name).Value() }

func (c *Container) readStatus(status corev1.ContainerStatus) {
	c.Run = RunOf(status.ContainerID)
	switch {
	case status.State.Running != nil:
		c.State, c.Ready, c.changedAt = Running, status.Ready, unixSeconds(status.State.Running.StartedAt)
	case status.State.Terminated != nil:
		c.State, c.ExitCode, c.changedAt = Exited, status.State.Terminated.ExitCode, unixSeconds(status.State.Terminated.FinishedAt)
	case status.LastTerminationState.Terminated != nil:
		c.State = BackingOff
	}
}

// plainPolicies have no rules. Nearly every container has one of them, so they are shared.
var plainPolicies = map[string]*restart.Policy{
	restart.Never:     {Mode: restart.Never},
	restart.OnFailure: {Mode: restart.OnFailure},
}

func restartPolicy(pod *corev1.Pod, container *corev1.Container) *restart.Policy {
	mode := cmp.Or(string(pod.Spec.RestartPolicy), restart.Always)
	if container.RestartPolicy != nil {
		mode = string(*container.RestartPolicy)
	}
	if plain := plainPolicies[mode]; plain != nil && len(container.RestartPolicyRules) == 0 {
		return plain
	}
	policy := &restart.Policy{Mode: mode}
	for _, rule := range container.RestartPolicyRules {
		// An action that we do not know is taken for the widest one.
		converted := restart.Rule{WholePod: rule.Action != corev1.ContainerRestartRuleActionRestart}
		if rule.ExitCodes != nil {
			converted.Operator, converted.ExitCodes = string(rule.ExitCodes.Operator), rule.ExitCodes.Values
		}
		policy.Rules = append(policy.Rules, converted)
	}
	return policy
}

// Sidecars returns the containers that Lastcall may stop.
func (p *Pod) Sidecars() []Container {
	return Filter(p.Containers, func(c Container) bool { return c.Sidecar != nil })
}

// Workload returns the containers that they wait for.
func (p *Pod) Workload() []Container { return Filter(p.Containers, Container.IsWorkload) }

// IndexOf returns -1 if no container has that name.
func IndexOf(containers []Container, name string) int {
	return slices.IndexFunc(containers, func(c Container) bool { return c.Name == name })
}

// Names lists the names of containers.
func Names(containers []Container) []string {
	list := make([]string, len(containers))
	for i, c := range containers {
		list[i] = c.Name
	}
	return list
}

// Filter returns the containers that keep accepts.
func Filter(containers []Container, keep func(Container) bool) (kept []Container) {
	for _, c := range containers {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}
