package diagnose

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

const (
	// maxAsked bounds the pods with one verdict that get a port-forward, unless they were named.
	maxAsked = 10
	// askTimeout keeps a node that does not answer from holding the survey up.
	askTimeout = 10 * time.Second
)

// Report is the output of `status`.
type Report struct {
	Items []PodReport `json:"items"`
	// Jobs are those that were named, and have no unfinished pod.
	Jobs []JobReport `json:"jobs,omitempty"`
	// Stuck totals the stuck pods.
	Stuck struct {
		Pods int `json:"pods"`
		Requests
	} `json:"stuck"`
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
}

// MethodReport is the webhook's choice for a pod.
type MethodReport struct {
	Name    policy.Method       `json:"name"`
	Reason  inject.ChoiceReason `json:"reason"`
	Message string              `json:"message"`
}

// Requests are what a pod's containers keep reserved on its node, even those that have exited.
type Requests struct {
	CPU    resource.Quantity `json:"cpu"`
	Memory resource.Quantity `json:"memory"`
}

func (r *Requests) add(cpu, memory resource.Quantity) {
	r.CPU.Add(cpu)
	r.Memory.Add(memory)
}

// survey gathers the Facts about each pod.
type survey struct {
	*cluster.Cluster
	selection cluster.Selection
	report    Report
	// events is nil until a pod needs them.
	events map[types.UID][]corev1.Event
	asked  map[policy.Reason]int
	jobs   map[types.NamespacedName]*policy.Job
}

// Survey diagnoses each selected pod.
func Survey(ctx context.Context, c *cluster.Cluster, selection cluster.Selection) (Report, error) {
	s := &survey{
		Cluster: c, selection: selection, report: Report{Items: []PodReport{}},
		asked: map[policy.Reason]int{}, jobs: map[types.NamespacedName]*policy.Job{},
	}
	if err := c.EachPod(ctx, selection, func(pod *corev1.Pod) { s.addPod(ctx, pod) }); err != nil {
		return Report{}, err
	}
	for _, name := range selection.Jobs {
		if err := s.addJob(ctx, name); err != nil {
			return Report{}, err
		}
	}
	slices.SortFunc(s.report.Items, func(a, b PodReport) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return s.report, nil
}

func (s *survey) addPod(ctx context.Context, pod *corev1.Pod) {
	summary, err := s.Summarize(ctx, pod)
	if err != nil && len(s.report.Warnings) == 0 {
		s.report.Warnings = []string{"these verdicts may differ from the controller's: " + err.Error()}
	}
	row := PodReport{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Node: pod.Spec.NodeName, Created: pod.CreationTimestamp.UTC(),
		Sidecars: policy.Names(summary.Sidecars()), Diagnosis: s.diagnose(ctx, pod, summary),
	}
	if choice, native, injected := inject.ChoiceOf(pod); injected {
		row.Method = &MethodReport{Name: choice.Method, Reason: choice.Reason, Message: choice.String()}
		row.Sidecars = append(row.Sidecars, native...)
	}
	for _, container := range pod.Spec.Containers {
		row.add(*container.Resources.Requests.Cpu(), *container.Resources.Requests.Memory())
	}
	if row.Stuck {
		s.report.Stuck.Pods++
		s.report.Stuck.add(row.CPU, row.Memory)
	}
	s.report.Items = append(s.report.Items, row)
}

// diagnose fetches Events, and asks the pod itself, only where that can change the answer.
func (s *survey) diagnose(ctx context.Context, pod *corev1.Pod, summary *policy.Pod) Diagnosis {
	facts := Facts{Pod: pod, Summary: summary, Profiles: s.Profiles, Now: time.Now(), Controller: s.controllerIn(pod.Namespace)}
	verdict := policy.Decide(summary, facts.Now)
	var toAsk []policy.Container
	switch verdict.Reason {
	case policy.WorkloadEnded, policy.SidecarNotRunning:
		facts.Events = s.eventsOf(ctx, pod)
		facts.Rescuer = s.ReplacerForRescue("")
		if s.Config != nil {
			facts.Replacer = s.Config.Replacer()
		}
		if summary.RestartingJob() != "" {
			facts.Around.Job = s.jobOf(ctx, summary)
		}
		if Pod(facts).Stuck {
			toAsk = policy.Filter(summary.RunningSidecars(), facts.mayLackInitd)
		}
	case policy.WorkloadRunning, policy.WorkloadRetrying:
		toAsk = facts.mayHold()
		if s.selection.Named() { // only initd knows that it is restarting its child
			toAsk = policy.Filter(summary.RunningSidecars(), func(c policy.Container) bool { return !facts.mayLackInitd(c) })
		}
	}
	if len(toAsk) > 0 && (s.selection.Named() || s.asked[verdict.Reason] < maxAsked) {
		s.asked[verdict.Reason]++
		facts.Initds = s.ask(ctx, summary, toAsk)
	}
	return Pod(facts)
}

// ask leaves out the sidecars that it cannot ask, as when the caller may not port-forward.
func (s *survey) ask(ctx context.Context, pod *policy.Pod, sidecars []policy.Container) map[string]*initdv1.StatusResponse {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answers := map[string]*initdv1.StatusResponse{}
	for _, sidecar := range sidecars {
		answer, err := s.AskInitd(ctx, pod, sidecar)
		if err == nil || errors.Is(err, cluster.ErrNoInitd) && ctx.Err() == nil {
			answers[sidecar.Name] = answer
		}
	}
	return answers
}

// jobOf returns nil if the caller may not read it. The controlplane's Event then has to do.
func (s *survey) jobOf(ctx context.Context, pod *policy.Pod) *policy.Job {
	name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.RestartingJob()}
	if _, read := s.jobs[name]; !read {
		s.jobs[name], _ = s.ReadJob(ctx, name.Namespace, name.Name)
	}
	return s.jobs[name]
}

func (s *survey) controllerIn(namespace string) Controller {
	switch {
	case s.NotInstalled():
		return NotInstalled
	case s.Deployment == nil:
		return Working
	case s.Deployment.Status.Replicas == 0:
		return NoReplicas
	case !s.Watches(namespace):
		return NotWatching
	case s.Deployment.Status.ReadyReplicas == 0:
		return NotReady
	case s.Config.DryRun:
		return DryRun
	}
	return Working
}

// eventsOf is empty if the caller may not list Events. The verdict stands without them.
func (s *survey) eventsOf(ctx context.Context, pod *corev1.Pod) []corev1.Event {
	if s.events == nil {
		s.events = map[types.UID][]corev1.Event{}
		ours := metav1.ListOptions{FieldSelector: "source=" + installation.Component}
		if list, err := s.CoreV1().Events(s.NamespaceOf(s.selection)).List(ctx, ours); err == nil {
			for _, event := range list.Items {
				s.events[event.InvolvedObject.UID] = append(s.events[event.InvolvedObject.UID], event)
			}
		}
	}
	return s.events[pod.UID]
}

func (s *survey) addJob(ctx context.Context, name string) error {
	job, err := s.BatchV1().Jobs(s.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || job.Status.Active > 0 {
		return err
	}
	pods, err := s.CoreV1().Pods(s.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector)})
	if err != nil {
		return err
	}
	var last *corev1.Pod
	for i := range pods.Items {
		pod := &pods.Items[i]
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			return nil // it has a row of its own
		}
		if last == nil || last.CreationTimestamp.Before(&pod.CreationTimestamp) {
			last = pod
		}
	}
	s.report.Jobs = append(s.report.Jobs, Job(job, last))
	return nil
}
