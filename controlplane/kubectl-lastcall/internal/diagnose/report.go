package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/report"
)

// Report is the output of `status`.
type Report struct {
	Items []PodReport `json:"items"`
	// Jobs are those that were named, and have no unfinished pod.
	Jobs       []JobReport `json:"jobs,omitempty"`
	Stuck      Total       `json:"stuck"`
	Suspected  Total       `json:"suspected"`
	OutOfScope Total       `json:"outOfScope"`
	// Warnings name what could not be read, without which a verdict may be wrong.
	Warnings []string `json:"warnings,omitempty"`
}

// PodReport is one pod of a Report.
type PodReport struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"-"`
	Node      string    `json:"node,omitempty"`
	Created   time.Time `json:"created"`
	Sidecars  []string  `json:"sidecars"`
	Diagnosis
	// Method is nil for a pod that was not injected.
	Method *MethodReport `json:"method,omitempty"`
	Requests
	// Ending is set if the pod hangs.
	Ending Ending `json:"-"`
}

// MethodReport is the webhook's choice for a pod.
type MethodReport struct {
	Name    policy.Method `json:"name"`
	Reason  reason.Reason `json:"reason"`
	Message string        `json:"message"`
}

// Requests are what a pod keeps reserved on its node, although some of its containers have exited.
type Requests struct {
	CPU    resource.Quantity `json:"cpu"`
	Memory resource.Quantity `json:"memory"`
}

func quantitiesOf(r policy.Requests) Requests {
	return Requests{*resource.NewMilliQuantity(r.MilliCPU, resource.DecimalSI), *resource.NewQuantity(r.Memory, resource.BinarySI)}
}

// Total is a number of pods, and what they hold.
type Total struct {
	Pods int `json:"pods"`
	Requests
}

func (t *Total) add(pod Requests) {
	t.Pods++
	t.CPU.Add(pod.CPU)
	t.Memory.Add(pod.Memory)
}

func (r *Report) add(row PodReport) {
	switch {
	case row.Stuck:
		r.Stuck.add(row.Requests)
	case row.Suspected:
		r.Suspected.add(row.Requests)
	case row.OutOfScope:
		r.OutOfScope.add(row.Requests)
	}
	r.Items = append(r.Items, row)
}

// JobReport is about a Job that has no pod left to diagnose.
type JobReport struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// State is Complete, Failed, Suspended or NoPod.
	State   string `json:"state"`
	Message string `json:"message"`
}

// Job says how a Job has ended, or why it has no pod. lastPod is nil if its pods are gone.
func Job(job *batchv1.Job, lastPod *corev1.Pod) JobReport {
	result := JobReport{
		Namespace: job.Namespace, Name: job.Name, State: "NoPod",
		Message: "has no unfinished pod. If this lasts, see why: kubectl describe job -n " + job.Namespace + " " + job.Name,
	}
	for _, condition := range job.Status.Conditions {
		if condition.Status != corev1.ConditionTrue {
			continue
		}
		at := condition.LastTransitionTime.UTC().Format(time.RFC3339)
		switch condition.Type {
		case batchv1.JobComplete:
			result.State, result.Message = string(condition.Type), "completed at "+at
		case batchv1.JobFailed:
			result.State, result.Message = string(condition.Type), fmt.Sprintf("failed at %s (%s)", at, condition.Reason)
		case batchv1.JobSuspended:
			result.State, result.Message = string(condition.Type), "was suspended at "+at
		}
	}
	if lastPod != nil {
		result.Message += fmt.Sprintf(". Its last pod, %s, %s", lastPod.Name, howItEnded(lastPod))
	}
	return result
}

func howItEnded(pod *corev1.Pod) string {
	parts := []string{strings.ToLower(string(pod.Status.Phase))}
	if pod.Status.Reason != "" {
		parts[0] += " (" + pod.Status.Reason + ")"
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		ended := status.State.Terminated
		if ended == nil {
			continue
		}
		hidden := report.Find(ended.Message)
		if ended.ExitCode != 0 && hidden.WorkloadExitCode == 0 {
			parts = append(parts, fmt.Sprintf("%s exited %d (%s)", status.Name, ended.ExitCode, ended.Reason))
		}
		if hidden.Restarts > 0 {
			parts = append(parts, fmt.Sprintf("initd restarted %s (restarts: %d)", status.Name, hidden.Restarts))
		}
		if hidden.Killed {
			parts = append(parts, "initd killed "+status.Name+" after its grace")
		}
	}
	return strings.Join(parts, "; ")
}
