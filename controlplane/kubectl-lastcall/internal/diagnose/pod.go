// Package diagnose is what `kubectl lastcall status` and `check` find. It changes nothing, but for the trial pod of `check --pull`.
package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manualstop"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

// Controller is what the controlplane does in a pod's namespace.
type Controller uint8

// Working is also what we assume of a controlplane that the caller may not see.
const (
	Working Controller = iota
	NotInstalled
	NoReplicas
	// NotReady replicas may be stopping sidecars all the same.
	NotReady
	NotWatching
	DryRun
)

// Facts are all that a diagnosis reads.
type Facts struct {
	Pod        *corev1.Pod
	Summary    *policy.Pod
	Profiles   profile.Set
	Defaults   policy.Defaults
	Now        time.Time
	Controller Controller
	// Image and Planner are the controlplane's.
	Image   string
	Planner policy.Planner
	Rescue  manualstop.Planner
	// Job is nil if the pod has none or is still at work, or if it cannot be read.
	Job *policy.Job
	// Events are Lastcall's own, about this pod.
	Events []corev1.Event
	// Initds has an answer for each sidecar that could be asked: nil if no initd is there.
	Initds map[string]*initdv1.StatusResponse
}

// Diagnosis is why a pod has not ended.
type Diagnosis struct {
	Reason  reason.Reason `json:"reason"`
	Message string        `json:"message"`
	// Remedy ends a pod that hangs. Fix is advice that needs a person's judgement.
	Remedy []Command `json:"remedy,omitempty"`
	Fix    string    `json:"fix,omitempty"`
	// Details are the controller's Warning Event, and any annotations that it did not understand.
	Details []string `json:"details,omitempty"`
	// At most one of these is set. A pod that is only Suspected may be doing its work.
	Stuck      bool `json:"stuck"`
	Suspected  bool `json:"suspected,omitempty"`
	OutOfScope bool `json:"outOfScope,omitempty"`
	// These are set with any of them.
	WaitingSince time.Time      `json:"waitingSince,omitzero"`
	Outcome      policy.Outcome `json:"outcome,omitzero"`
}

// Hangs reports whether the pod is in any of the counts.
func (d Diagnosis) Hangs() bool { return d.Stuck || d.Suspected || d.OutOfScope }

// Pod is a pure function, like the verdict that it explains.
func Pod(f Facts) Diagnosis {
	verdict := policy.Decide(f.Summary, f.Now)
	d := Diagnosis{Reason: verdict.Reason, Message: verdict.String(), Stuck: verdict.Overdue(f.Summary, f.Now)}
	switch verdict.Reason {
	case reason.Finished:
		d.Message = "finished: " + howItEnded(f.Pod)
	case reason.WorkloadRunning, reason.WorkloadRetrying:
		d = f.explainWait(d)
	case reason.NoSidecar:
		d = f.explainNoSidecar(d)
	case reason.WorkloadEnded:
		if planned, found := f.explainPlan(d); found {
			d = planned
		} else {
			d = f.explainDelay(d, verdict.Stop())
		}
	case reason.KeptOnFailure:
		d.Fix = "when you have finished with it: " + f.remedy(true).String()
	case reason.SidecarNotRunning:
		d.Fix = "see why it does not start: " + f.command("describe pod")
		d, _ = f.explainPlan(d)
	}
	d.Details = slices.Concat(f.Summary.Annotations.Warnings, d.Details)
	return f.classify(d)
}

// classify counts a pod as the controller's metrics do.
func (f Facts) classify(d Diagnosis) Diagnosis {
	switch {
	case d.Stuck:
		d.OutOfScope = f.Controller == NotWatching || f.Controller != NotInstalled && f.Planner.Excludes(f.Pod.Namespace)
		d.Stuck = !d.OutOfScope
	case f.Summary.IsSuspected(f.Now):
		if d.Remedy == nil { // as when the pod is left alone, or a sidecar is down
			d.Remedy = f.remedy(true).commands
		}
		d.Suspected = true
	case f.Summary.HangsOutOfScope(f.Now):
		d = f.withRemedy(d)
		d.OutOfScope = true
		d.Message += ". Its work is done, and " + list(f.Summary.SidecarsLeft()) + " keeps it running"
	default:
		return d
	}
	d.WaitingSince = cmp.Or(f.Summary.LastExit(), f.Pod.CreationTimestamp.Time).UTC()
	d.Outcome = f.Summary.Outcome(f.Job)
	return d
}

func (f Facts) explainNoSidecar(d Diagnosis) Diagnosis {
	if question, asked := f.askAboutSidecars(d); asked {
		return question
	}
	if _, native, _ := inject.ChoiceOf(f.Pod); len(native) > 0 {
		d.Reason, d.Message = reason.NativeSidecars, reason.NativeSidecars.Say()
		return f.explainWait(d)
	}
	d, _ = f.workGoesOn(d)
	return d
}

// command is a kubectl command about the pod. The names in it are DNS names, so a shell takes them as they are.
func (f Facts) command(verb string, flags ...string) string {
	return strings.Join(append([]string{"kubectl", verb, "-n", f.Pod.Namespace, f.Pod.Name}, flags...), " ")
}

func list(containers []policy.Container) string { return strings.Join(policy.Names(containers), ", ") }
