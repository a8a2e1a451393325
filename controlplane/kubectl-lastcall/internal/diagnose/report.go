package diagnose

import (
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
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
