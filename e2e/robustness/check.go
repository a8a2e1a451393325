package robustness

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// lostProxy is how a workload reports that its proxy was not there for it.
	lostProxy = 99
	// The runtime reports a failed start with this code and reason.
	startErrorCode   = 128
	startErrorReason = "StartError"
	// unknownReason is the kubelet's for a container of which it finds no trace.
	unknownReason = "ContainerStatusUnknown"
	// startErrorLag is how long after the kubelet's death the runtime may take to give a start up.
	startErrorLag = 5 * time.Second
)

// Findings name the Jobs that broke an invariant, and those that are counted apart.
type Findings struct {
	EarlyStops, Stuck, WrongPhases, WorseThanTwin []string
	// Harmed lost what their Trait is about.
	Harmed []string

	// Missed were admitted unchanged because the webhook did not answer. They must end all the same.
	Missed []string
	// Refused were left as they were and said why.
	Refused []string
	// LostStop had a sidecar exit for the exit image while the kubelet was dead, so that its own code stands.
	LostStop []string
	// LostStatus were deleted, and their kubelet was killed before it had reported how their containers ended.
	LostStatus []string
	// These lost a container to a kubelet that was killed while it started it. Only their phase is excused.
	LostOwnStart, LostInstallerStart []string
	// TwinsThatWorked counts the twins whose workload ended as planned. Only those show anything.
	TwinsThatWorked, LogsCompared int
	// These count the sidecars of failed work that had its code, and those that had 0, as they do under an older initd.
	SharedFailures, HiddenFailures int
}

// Violations lists all that broke an invariant.
func (f Findings) Violations() []string {
	return slices.Concat(f.EarlyStops, f.Stuck, f.WrongPhases, f.WorseThanTwin, f.Harmed)
}

// Check judges each Job by the first pod that it had.
func Check(h History) Findings {
	c := checker{faults: h.Faults, logs: h.Logs}
	pods := h.firstPods()
	for _, plan := range h.Plans {
		versions := pods[plan.Name]
		c.checkSafety(plan, versions)
		c.checkOwnersView(plan, versions)
		missed := len(versions) > 0 && versions[0].Unmanaged && !plan.Replace
		if missed {
			c.Missed = append(c.Missed, plan.Name)
		}
		if len(versions) > 0 && plan.mayBeLeft(versions[0], h.Refused) && !slices.ContainsFunc(versions, Observation.replaced) {
			c.Refused = append(c.Refused, plan.Name)
			continue
		}
		end := slices.IndexFunc(versions, Observation.Over)
		if end < 0 {
			c.Stuck = append(c.Stuck, plan.Name+" is stuck")
			continue
		}
		if slices.ContainsFunc(versions, c.lostStatus) {
			c.LostStatus = append(c.LostStatus, plan.Name)
			continue
		}
		c.checkPhase(plan, versions[end])
		c.checkOwnLines(plan, versions[end])
		c.countSharedFailures(plan, versions[end])
		if plan.HasTwin && !missed { // its workload counts on a hold, and the twin's does not
			c.checkTwin(plan, versions[end], pods[plan.TwinName()])
		}
	}
	return c.Findings
}

type checker struct {
	Findings
	faults []Fault
	logs   map[string]map[string][]string
}

func (c *checker) checkSafety(plan Plan, versions []Observation) {
	for _, o := range versions {
		if c.lostStatus(o) {
			return // its exits have no times to compare
		}
		if sign := c.signOfEarlyStop(plan, o); sign != "" {
			c.EarlyStops = append(c.EarlyStops, plan.Name+": "+sign)
			return
		}
	}
}

func (c *checker) signOfEarlyStop(plan Plan, o Observation) string {
	if (o.replaced() || o.signalled()) && slices.ContainsFunc(o.with(Workload), plan.canRun) && !o.Deleting {
		return "a sidecar got a signal or the exit image before the workload had ended"
	}
	if o.Deleting && plan.Swapped || o.Unmanaged && (o.Deleting || plan.Fault == KillSandbox) {
		return "" // the kubelet stops everything at once, and only injection puts that in order
	}
	// The workload of a pod that nothing holds, or whose proxy never started, finds no proxy although none was stopped.
	hadProxy := (!o.Unmanaged || plan.Replace) && !slices.ContainsFunc(o.with(Sidecar), func(sidecar Container) bool {
		return strings.HasSuffix(sidecar.Name, "-proxy") && c.lostStart(sidecar)
	})
	for _, work := range o.with(Workload) {
		if hadProxy && (work.Exit.is(lostProxy) || work.LastExit.is(lostProxy)) {
			return work.Name + " lost its proxy"
		}
		for _, sidecar := range o.with(Sidecar, NativeSidecar) {
			if endedBefore(plan, o, sidecar, work) && !c.lostStart(sidecar) {
				return sidecar.Name + " ended before " + work.Name
			}
		}
	}
	return ""
}

func endedBefore(plan Plan, o Observation, sidecar, work Container) bool {
	if sidecar.Exit == nil {
		return false
	}
	// Two exits in the same instant can be a second apart once they are rounded.
	if o.Over() && work.Exit != nil && work.Exit.At.Sub(sidecar.Exit.At) > time.Second {
		return true
	}
	// In these pods the kubelet may report two such exits in either order, so only their times can tell.
	if plan.FastPath || plan.Fault.cutsShort() || o.Deleting {
		return false
	}
	return plan.canRun(work) && sidecar.Exit.Code == 0 && !o.Over()
}

func (c *checker) checkPhase(plan Plan, last Observation) {
	problem := wrongEnding(plan, last)
	if problem == "" {
		return
	}
	switch {
	case slices.ContainsFunc(last.with(Installer), c.lostStart):
		c.LostInstallerStart = append(c.LostInstallerStart, plan.Name)
	case c.lostOwnStart(last):
		c.LostOwnStart = append(c.LostOwnStart, plan.Name)
	case slices.ContainsFunc(last.with(Sidecar), c.lostStop):
		c.LostStop = append(c.LostStop, plan.Name)
	default:
		c.WrongPhases = append(c.WrongPhases, plan.Name+": "+problem)
	}
}

func wrongEnding(plan Plan, last Observation) string {
	if plan.Fault.cutsShort() && (plan.Swapped || last.Unmanaged) && (last.Deleting || !plan.OnFailure) {
		return "" // nothing keeps its proxy up
	}
	want, tooEarly := "Succeeded", startedTooEarly(plan, last)
	if plan.ExitCode != 0 || plan.Fault == DeleteInHold || tooEarly {
		want = "Failed"
	}
	// In a deleted OnFailure pod initd exits 143 if no replica is there to tell it of the deletion.
	deletedOnFailure := plan.Fault.deletes() && plan.OnFailure
	if last.Phase != want && !deletedOnFailure {
		return fmt.Sprintf("it is %s, want %s", last.Phase, want)
	}
	if plan.Fault == DeleteInHold {
		return "" // a workload that had run would have found no proxy, which checkSafety reports
	}
	if !workedAsPlanned(plan, last) && !tooEarly {
		return "the workload did not exit as planned"
	}
	for _, sidecar := range last.with(Sidecar) {
		failsAnyway := sidecar.Signalled && want == "Failed"
		if !sidecar.Exit.is(0) && !deletedOnFailure && !failsAnyway && !sharesFailure(plan, last, sidecar) {
			return sidecar.Name + " did not exit 0"
		}
	}
	return ""
}

// startedTooEarly is for a pod that the webhook missed. Nothing holds its workload, which may start before its proxy.
func startedTooEarly(plan Plan, last Observation) bool {
	foundNoProxy := func(c Container) bool { return c.Exit.is(lostProxy) }
	return last.Unmanaged && !plan.Replace && slices.ContainsFunc(last.with(Workload), foundNoProxy)
}

func sharesFailure(plan Plan, o Observation, sidecar Container) bool {
	hasSameCode := func(work Container) bool {
		return work.Exit != nil && work.Exit.Code != 0 && sidecar.Exit.is(work.Exit.Code)
	}
	return !plan.OnFailure && slices.ContainsFunc(o.with(Workload), hasSameCode)
}

func (c *checker) countSharedFailures(plan Plan, last Observation) {
	for _, sidecar := range last.with(Sidecar) {
		switch {
		case plan.ExitCode == 0 || last.Unmanaged || sidecar.Signalled:
		case sharesFailure(plan, last, sidecar):
			c.SharedFailures++
		default:
			c.HiddenFailures++
		}
	}
}

func (c *checker) checkOwnersView(plan Plan, versions []Observation) {
	misleads := func(o Observation) bool {
		return plan.Trait == ReadsFirst && o.with(Workload, Sidecar)[0].Role != Workload ||
			plan.Trait == ReadsNativeCodes && len(o.with(NativeSidecar)) > 0
	}
	if slices.ContainsFunc(versions, misleads) {
		c.Harmed = append(c.Harmed, fmt.Sprint(plan.Name, " misleads ", plan.Trait))
	}
}

func (c *checker) checkOwnLines(plan Plan, last Observation) {
	nothingToFlush := plan.Trait == FlushScript && startedTooEarly(plan, last)
	if nothingToFlush || slices.ContainsFunc(last.Containers, c.lostStart) {
		return
	}
	for container, line := range plan.MustLog {
		if !slices.Contains(c.logs[plan.Name][container], line) {
			c.Harmed = append(c.Harmed, fmt.Sprintf("%s: %s never said %q", plan.Name, container, line))
		}
	}
}

func workedAsPlanned(plan Plan, o Observation) bool {
	workload := o.with(Workload)
	for _, work := range workload {
		want := int32(0)
		if work.Name == "main" {
			want = plan.ExitCode
		}
		if !work.Exit.is(want) {
			return false
		}
	}
	return len(workload) > 0
}

// checkTwin does not compare a pod that lost a container of its own, since its twin did not meet that fault.
// A lost installer is harm, because the twin has none to lose.
func (c *checker) checkTwin(plan Plan, last Observation, twin []Observation) {
	if len(twin) == 0 {
		c.WorseThanTwin = append(c.WorseThanTwin, plan.Name+" has no twin to compare with")
		return
	}
	if c.lostOwnStart(last) || !slices.ContainsFunc(twin, func(o Observation) bool { return workedAsPlanned(plan, o) }) {
		return
	}
	c.TwinsThatWorked++
	if !workedAsPlanned(plan, last) {
		c.WorseThanTwin = append(c.WorseThanTwin, plan.Name+" did worse than its twin")
		return
	}
	for _, container := range last.Containers {
		// The exit image costs a log on request, and a sidecar that was killed has logged whatever it had time for.
		twinsLog, ran := c.logs[plan.TwinName()][container.Name]
		if !ran || container.Replaced || container.Role != Workload && plan.Fault.interrupts() {
			continue
		}
		c.LogsCompared++
		isLost := func(line string) bool { return !slices.Contains(c.logs[plan.Name][container.Name], line) }
		if i := slices.IndexFunc(twinsLog, isLost); i >= 0 {
			c.WorseThanTwin = append(c.WorseThanTwin,
				fmt.Sprintf("%s: %s lacks its twin's line %q", plan.Name, container.Name, twinsLog[i]))
		}
	}
}

func (c *checker) lostOwnStart(o Observation) bool {
	return slices.ContainsFunc(o.with(Workload, Sidecar, OwnInit), c.lostStart)
}

// lostStart goes by the reason and the time as well as the code. A start can fail for causes that are our doing.
func (c *checker) lostStart(container Container) bool {
	exit := container.Exit
	return exit.is(startErrorCode) && exit.Reason == startErrorReason && c.followsKubeletKill(exit)
}

func (c *checker) lostStop(sidecar Container) bool {
	return sidecar.Replaced && sidecar.Exit != nil && sidecar.Exit.Code != 0 && c.followsKubeletKill(sidecar.Exit)
}

// lostStatus can befall any deleted pod, because the kubelet removes its containers without waiting for its own report to arrive.
func (c *checker) lostStatus(o Observation) bool {
	vanished := func(container Container) bool {
		return container.LastExit != nil && container.LastExit.Reason == unknownReason
	}
	return o.Deleting && slices.ContainsFunc(o.Containers, vanished) && slices.ContainsFunc(c.faults, func(fault Fault) bool {
		return fault.Name == KillKubelet && fault.At.After(o.Created) && fault.At.Before(o.Seen)
	})
}

func (c *checker) followsKubeletKill(exit *Exit) bool {
	return slices.ContainsFunc(c.faults, func(fault Fault) bool {
		lag := exit.At.Sub(fault.At.Truncate(time.Second))
		return fault.Name == KillKubelet && lag >= 0 && lag <= startErrorLag
	})
}
