package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// Reasons that the controller has no use for.
const (
	noController   policy.Reason = "NoController"
	nativeSidecars policy.Reason = "NativeSidecars"
)

type report struct {
	Items []podReport `json:"items"`
	// Stuck totals the stuck pods.
	Stuck struct {
		Pods int `json:"pods"`
		requests
	} `json:"stuck"`
}

type podReport struct {
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Node      string        `json:"node,omitempty"`
	Created   time.Time     `json:"created"`
	Sidecars  []string      `json:"sidecars"`
	Reason    policy.Reason `json:"reason"`
	Message   string        `json:"message"`
	// Method is nil for a pod that was not injected.
	Method *methodReport `json:"method,omitempty"`
	// Details are the controller's Warning Event, and any annotations that it did not understand.
	Details []string `json:"details,omitempty"`
	Stuck   bool     `json:"stuck"`
	requests

	uid types.UID
}

type methodReport struct {
	Name    policy.Method       `json:"name"`
	Reason  inject.ChoiceReason `json:"reason"`
	Message string              `json:"message"`
}

func (row *podReport) describeMethod(pod *corev1.Pod) {
	choice, native, injected := inject.ChoiceOf(pod)
	if !injected {
		return
	}
	row.Method = &methodReport{Name: choice.Method, Reason: choice.Reason, Message: choice.String()}
	row.Sidecars = append(row.Sidecars, native...)
	if row.Reason == policy.NoSidecar && len(native) > 0 {
		row.Reason, row.Message = nativeSidecars, "the kubelet stops the sidecars once the workload has ended"
	}
}

// requests are what a pod's containers keep reserved on its node, even those that have exited.
type requests struct {
	CPU    resource.Quantity `json:"cpu"`
	Memory resource.Quantity `json:"memory"`
}

func (r *requests) add(cpu, memory resource.Quantity) {
	r.CPU.Add(cpu)
	r.Memory.Add(memory)
}

func (c *cluster) survey(ctx context.Context, pods *selection) (report, error) {
	result := report{Items: []podReport{}}
	var recorded map[types.UID][]corev1.Event
	err := pods.each(ctx, c, func(pod *corev1.Pod) {
		summary := c.summarize(ctx, pod)
		verdict := policy.Decide(summary, time.Now())
		row := podReport{
			Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, Created: pod.CreationTimestamp.UTC(), uid: pod.UID,
			Sidecars: policy.Names(summary.Sidecars()), Reason: verdict.Reason, Message: verdict.String(),
			Details: summary.Annotations.Warnings, Stuck: verdict.Overdue(summary, time.Now()),
		}
		row.describeMethod(pod)
		for _, container := range pod.Spec.Containers {
			row.add(*container.Resources.Requests.Cpu(), *container.Resources.Requests.Memory())
		}
		if verdict.Reason == policy.WorkloadEnded {
			if recorded == nil {
				recorded = c.ourEvents(ctx, pods.namespace(c))
			}
			c.explainDelay(&row, verdict.Stop(), recorded[pod.UID])
		}
		if row.Stuck {
			result.Stuck.Pods++
			result.Stuck.add(row.CPU, row.Memory)
		}
		result.Items = append(result.Items, row)
	})
	slices.SortFunc(result.Items, func(a, b podReport) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return result, err
}

// ourEvents is empty if the caller may not list Events. The verdict stands without them.
func (c *cluster) ourEvents(ctx context.Context, namespace string) map[types.UID][]corev1.Event {
	byPod := map[types.UID][]corev1.Event{}
	if list, err := c.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "source=" + installation.Component}); err == nil {
		for _, event := range list.Items {
			byPod[event.InvolvedObject.UID] = append(byPod[event.InvolvedObject.UID], event)
		}
	}
	return byPod
}

// explainDelay says why sidecars that are due to stop still run, if there is a reason to give.
func (c *cluster) explainDelay(row *podReport, due []policy.Container, recorded []corev1.Event) {
	stuck := func(reason policy.Reason, message string) { row.Reason, row.Message, row.Stuck = reason, message, true }
	bare := strings.Join(policy.Names(slices.DeleteFunc(slices.Clone(due), func(s policy.Container) bool { return s.Sidecar.Initd == policy.InjectedInitd })), ", ")
	switch {
	case c.notInstalled() && bare != "" && len(recorded) == 0:
		stuck(policy.Reason(delivery.NoInitd), fmt.Sprintf("no initd in %s, and Lastcall is not installed", bare))
		return
	case c.deployment == nil:
	case c.deployment.Status.ReadyReplicas == 0:
		stuck(noController, "no replica of the controlplane is ready")
		return
	case len(c.settings.WatchNamespaces) > 0 && !slices.Contains(c.settings.WatchNamespaces, row.Namespace):
		stuck(noController, "the controlplane does not watch this namespace")
		return
	case c.settings.DryRun:
		stuck(policy.Reason(events.DryRun), "dry run: would be "+row.Message)
		return
	}

	problems := map[policy.Reason]string{
		policy.Reason(delivery.NoInitd):     "no initd in %s",
		policy.Reason(delivery.Unreachable): "cannot reach initd in %s",
		policy.Reason(delivery.Refused):     "initd in %s refused the stop",
	}
	for _, sidecar := range due {
		for _, event := range recorded {
			if message, ok := problems[policy.Reason(event.Reason)]; ok && event.InvolvedObject.FieldPath == events.FieldPath(sidecar.Name) {
				stuck(policy.Reason(event.Reason), fmt.Sprintf(message, sidecar.Name))
				row.Details = append(row.Details, event.Message)
				return
			}
		}
	}
	if row.Stuck && bare != "" { // Events expire after an hour
		stuck(policy.Reason(delivery.NoInitd), fmt.Sprintf("no initd in %s, or none that answers", bare))
	}
}
