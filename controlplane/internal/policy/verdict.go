// Package policy decides, from a pod and the time alone, which sidecars may stop.
package policy

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/stoporder"
)

// Verdict is what to do about a pod now.
type Verdict struct {
	Reason reason.Reason
	// Containers are those that the reason is about. Under WorkloadEnded they are the ones to stop.
	Containers []Container
	// Due is when the sidecars should stop. It is zero until the workload has ended.
	Due time.Time
	// Manager names the profile behind ManagedElsewhere.
	Manager string
	// OptOut is the one behind OptedOut.
	OptOut OptOut
}

// String puts the verdict in plain words.
func (v Verdict) String() string {
	subject := strings.Join(Names(v.Containers), ", ")
	switch v.Reason {
	case reason.OptedOut:
		subject = v.OptOut.String()
	case reason.ManagedElsewhere:
		subject = v.Manager
	case reason.TooLarge:
		subject = strconv.Itoa(MaxContainers)
	case reason.Lingering:
		subject = v.Due.UTC().Format(time.RFC3339)
	case reason.KeptOnFailure, reason.WorkloadRunning, reason.WorkloadRetrying:
		noun := "container "
		if len(v.Containers) > 1 {
			noun = "containers "
		}
		subject = noun + subject
	case reason.SidecarsEnded:
		if subject != "" {
			return "the sidecars have stopped; " + subject + " must end without Lastcall"
		}
	}
	return v.Reason.Say(subject)
}

// IsDue reports whether any sidecar should be stopping now.
func (v Verdict) IsDue() bool {
	return v.Reason == reason.WorkloadEnded || v.Reason == reason.SidecarNotRunning
}

// Stop returns the sidecars to stop now.
func (v Verdict) Stop() []Container {
	return Filter(v.ToEnd(), func(c Container) bool { return c.State == Running })
}

// ToEnd is Stop, and also the sidecars that are waiting to start again. It leaves out any that has the exit image already.
func (v Verdict) ToEnd() []Container {
	if !v.IsDue() {
		return nil
	}
	return Filter(v.Containers, func(c Container) bool { return c.Replacement == NotReplaced })
}

// WorkloadHasEnded reports whether no workload container runs or can run again.
func (v Verdict) WorkloadHasEnded() bool {
	return slices.Contains([]reason.Reason{
		reason.KeptOnFailure, reason.Lingering, reason.SidecarsEnded, reason.SidecarNotRunning, reason.NoPodIP, reason.WorkloadEnded,
	}, v.Reason)
}

// Exempt returns a verdict if the pod is none of our business, whatever its containers do.
func Exempt(pod *Pod) (Verdict, bool) {
	sidecars := pod.Sidecars()
	// After a requested stop initd exits 0.
	comeBack := Filter(sidecars, func(c Container) bool { return c.Restart.Restarts(0) })
	hasInitd := func(c Container) bool { return c.Sidecar.Initd != UnknownInitd }
	switch {
	case pod.LongRunning:
		return Verdict{Reason: reason.LongRunning}, true
	case pod.Annotations.OptOut != NoOptOut:
		return Verdict{Reason: reason.OptedOut, OptOut: pod.Annotations.OptOut}, true
	case pod.TooLarge:
		return Verdict{Reason: reason.TooLarge}, true
	case len(sidecars) == 0:
		return Verdict{Reason: reason.NoSidecar}, true
	case !slices.ContainsFunc(pod.Containers, Container.IsWorkload):
		return Verdict{Reason: reason.NoWorkload}, true
	case pod.Manager != nil && !slices.ContainsFunc(sidecars, hasInitd):
		return Verdict{Reason: reason.ManagedElsewhere, Manager: pod.Manager.Name}, true
	case len(comeBack) > 0:
		return Verdict{Reason: reason.SidecarRestarts, Containers: comeBack}, true
	}
	return Verdict{}, false
}

// Decide never stops a sidecar while a workload container is running or can run again.
func Decide(pod *Pod, now time.Time) Verdict {
	switch {
	case pod.Final:
		return Verdict{Reason: reason.Finished}
	case pod.Deleting:
		return Verdict{Reason: reason.Deleting}
	}
	if verdict, exempt := Exempt(pod); exempt {
		return verdict
	}

	workload := pod.Workload()
	if busy := Filter(workload, func(c Container) bool { return c.State == Running || c.State == NotStarted }); len(busy) > 0 {
		return Verdict{Reason: reason.WorkloadRunning, Containers: busy}
	}
	if retried := Filter(workload, func(c Container) bool { return !c.Ended() || pod.RestartingAll }); len(retried) > 0 {
		return Verdict{Reason: reason.WorkloadRetrying, Containers: retried}
	}
	if failed := Filter(workload, func(c Container) bool { return c.ExitCode != 0 }); len(failed) > 0 && pod.Annotations.KeepOnFailure {
		return Verdict{Reason: reason.KeptOnFailure, Containers: failed}
	}

	due := pod.Due()
	if pod.Annotations.Linger > 0 && now.Before(due) {
		return Verdict{Reason: reason.Lingering, Due: due}
	}
	next := pod.nextToStop()
	running := Filter(next, func(c Container) bool { return c.State == Running })
	switch {
	case len(next) == 0:
		left := Filter(pod.Containers, func(c Container) bool { return c.Ignored && !c.Ended() })
		return Verdict{Reason: reason.SidecarsEnded, Containers: left, Due: due}
	case len(running) == 0:
		return Verdict{Reason: reason.SidecarNotRunning, Containers: next, Due: due}
	case pod.IP == "":
		return Verdict{Reason: reason.NoPodIP, Due: due}
	}
	return Verdict{Reason: reason.WorkloadEnded, Containers: running, Due: due}
}

// Due is when the sidecars should stop, given that the workload has ended.
func (p *Pod) Due() time.Time {
	due := p.LastExit()
	if linger := p.Annotations.Linger; linger > 0 {
		due = due.Add(linger + time.Second) // the API rounds finishedAt down to a second
	}
	return due
}

// Overdue reports whether the pod should have ended by now: it has had time for two rounds of
// stops, and for the kubelet to notice each.
func (v Verdict) Overdue(pod *Pod, now time.Time) bool {
	return !v.Due.IsZero() && now.After(v.Due.Add(pod.longestGrace()+pod.Annotations.Grace+10*time.Second))
}

// Stage is the container's turn to end.
func (c Container) Stage() stoporder.Stage {
	if c.Ignored {
		return stoporder.Ignored
	}
	if c.Sidecar == nil {
		return stoporder.Workload
	}
	return stoporder.OfSidecar(c.Sidecar.Profile.CarriesTraffic)
}

// SidecarsLeft returns those that have not ended, in the order in which they should stop.
func (p *Pod) SidecarsLeft() (sidecars []Container) {
	for _, stage := range stoporder.SidecarStages() {
		sidecars = append(sidecars, Filter(p.Containers, func(c Container) bool { return c.Stage() == stage && !c.Ended() })...)
	}
	return sidecars
}

// RunningSidecars leaves out those that have yet to start.
func (p *Pod) RunningSidecars() []Container {
	return Filter(p.SidecarsLeft(), func(c Container) bool { return c.State == Running })
}

// nextToStop returns what is left of the earliest stage of sidecars that has not ended.
func (p *Pod) nextToStop() []Container {
	left := p.SidecarsLeft()
	return Filter(left, func(c Container) bool { return c.Stage() == left[0].Stage() })
}

const (
	defaultTerminationGrace = corev1.DefaultTerminationGracePeriodSeconds * time.Second
	// shortestTerminationGrace is what the kubelet gives a container however little its pod asks for.
	shortestTerminationGrace = 2 * time.Second
)

// TerminationGrace returns the time from the kubelet's SIGTERM to its SIGKILL, given a terminationGracePeriodSeconds.
func TerminationGrace(seconds *int64) time.Duration {
	if seconds == nil {
		return defaultTerminationGrace
	}
	return max(shortestTerminationGrace, time.Duration(min(*seconds, math.MaxInt32))*time.Second)
}

// GraceFor returns the time that a sidecar gets from the polite stop to SIGKILL. That is the pod's own, as for a
// native one. A mesh proxy has nothing to flush, and one that waits out its grace would hold the pod for all that time.
func (p *Pod) GraceFor(sidecar Container) time.Duration {
	if p.Annotations.GraceGiven || sidecar.Stage() == stoporder.Proxies {
		return p.Annotations.Grace
	}
	return min(max(p.TerminationGrace, p.Annotations.Grace), names.MaxGrace)
}

// longestGrace is that of the sidecar that has the most.
func (p *Pod) longestGrace() time.Duration {
	longest := p.Annotations.Grace
	for _, sidecar := range p.Sidecars() {
		longest = max(longest, p.GraceFor(sidecar))
	}
	return longest
}
