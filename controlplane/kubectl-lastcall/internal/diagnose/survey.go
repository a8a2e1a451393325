package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manualstop"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

const (
	// Unless pods are named, maxAsked bounds both the port-forwards that fail, and those to pods that may be held.
	maxAsked = 10
	// askTimeout keeps a node that does not answer from holding the survey up.
	askTimeout = 10 * time.Second
	// manyJobs is the number from which one list is quicker than a request for each.
	manyJobs = 20
)

// survey gathers the Facts about each pod.
type survey struct {
	*cluster.Cluster
	selection cluster.Selection
	report    Report
	// events is nil until a pod needs them.
	events map[types.UID][]corev1.Event
	// jobs were read one by one, with their pods. listedJobs is one list of the Jobs with a single pod, made once manyJobs were read.
	jobs, listedJobs map[types.NamespacedName]*policy.Job
	// initds has the answer, or nil, for each program that was asked.
	initds                   map[string]*initdv1.StatusResponse
	askedOfHolds, unanswered int
}

func newSurvey(c *cluster.Cluster, selection cluster.Selection) *survey {
	return &survey{
		Cluster: c, selection: selection, report: Report{Items: []PodReport{}},
		jobs: map[types.NamespacedName]*policy.Job{}, initds: map[string]*initdv1.StatusResponse{},
	}
}

// InsteadOfStop is the end of an error message, for a pod in which `stop` has found no initd. It may be empty.
func InsteadOfStop(ctx context.Context, c *cluster.Cluster, name string) (advice string) {
	s := newSurvey(c, cluster.Selection{Pods: []string{name}})
	_ = c.EachPod(ctx, s.selection, func(pod *corev1.Pod) { // the error that we add to will do
		if summary, _ := c.Summarize(ctx, pod); summary.WorkIsDone() {
			advice = "; " + s.gather(ctx, pod, summary).remedy(false).String()
		}
	})
	return advice
}

// Survey diagnoses each selected pod.
func Survey(ctx context.Context, c *cluster.Cluster, selection cluster.Selection) (Report, error) {
	s := newSurvey(c, selection)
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
	facts := s.gather(ctx, pod, summary)
	row := PodReport{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Node: pod.Spec.NodeName, Created: pod.CreationTimestamp.UTC(),
		Sidecars: policy.Names(summary.Sidecars()), Diagnosis: Pod(facts), Requests: quantitiesOf(policy.RequestsOf(pod)),
	}
	if choice, native, injected := inject.ChoiceOf(pod); injected {
		row.Method = &MethodReport{Name: choice.Method, Reason: choice.Reason, Message: choice.String()}
		row.Sidecars = append(row.Sidecars, native...)
	}
	if row.Hangs() {
		row.Ending = facts.ending(row.Diagnosis)
	}
	s.report.add(row)
}

// gather fetches Events, and asks the pod itself, only where that can change the answer.
func (s *survey) gather(ctx context.Context, pod *corev1.Pod, summary *policy.Pod) Facts {
	facts := Facts{
		Pod: pod, Summary: summary, Profiles: s.Profiles, Now: time.Now(), Controller: s.controllerIn(pod.Namespace),
		Image: s.Image, Rescue: manualstop.PlannerFor(s.Cluster, ""),
	}
	facts.Defaults, _ = s.DefaultsIn(ctx, pod.Namespace) // the caller has had that error already
	if s.Config != nil || s.NotInstalled() {
		facts.Planner = s.Settings().Planner()
	}
	if summary.Job() != "" && !summary.Final && (summary.WorkIsDone() || len(summary.Suspects()) > 0) {
		facts.Job = s.jobOf(ctx, summary)
	}
	switch verdict := policy.Decide(summary, facts.Now); {
	case verdict.WorkloadHasEnded() || summary.HangsOutOfScope(facts.Now):
		facts.Events = s.eventsOf(ctx, pod)
		if !verdict.IsDue() || Pod(facts).Hangs() { // an initd that is stopping would pass for none
			facts.Initds = s.findInitds(ctx, facts)
		}
	case verdict.Reason == reason.WorkloadRunning || verdict.Reason == reason.WorkloadRetrying:
		toAsk := facts.mayHold()
		if s.selection.Named() { // only initd knows that it is restarting its child
			toAsk = policy.Filter(summary.RunningSidecars(), func(c policy.Container) bool { return !facts.mayLackInitd(c) })
		}
		if len(toAsk) > 0 && (s.selection.Named() || s.askedOfHolds < maxAsked) {
			s.askedOfHolds++
			facts.Initds = s.ask(ctx, summary, toAsk)
		}
	}
	return facts
}

// findInitds asks once for each image and command, so that a backlog of one Job's pods takes one port-forward.
func (s *survey) findInitds(ctx context.Context, f Facts) map[string]*initdv1.StatusResponse {
	answers := map[string]*initdv1.StatusResponse{}
	for _, sidecar := range policy.Filter(f.withoutInitd(), func(c policy.Container) bool { return c.State == policy.Running }) {
		spec := podspec.Find(f.Pod.Spec.Containers, sidecar.Name)
		program := fmt.Sprint(spec.Image, spec.Command, f.Pod.Spec.HostNetwork)
		answer, known := s.initds[program]
		if s.selection.Named() || !known && s.unanswered < maxAsked {
			answer, known = s.ask(ctx, f.Summary, []policy.Container{sidecar})[sidecar.Name]
			if !known {
				s.unanswered++
			}
		}
		if known {
			s.initds[program], answers[sidecar.Name] = answer, answer
		}
	}
	return answers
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
	name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Job()}
	if len(s.jobs) == manyJobs && s.listedJobs == nil {
		s.listJobs(ctx)
	}
	if job := s.listedJobs[name]; job != nil {
		job.Pods = []*policy.Pod{pod}
		return job
	}
	if _, read := s.jobs[name]; !read {
		s.jobs[name], _ = s.ReadJob(ctx, name.Namespace, name.Name, true)
	}
	return s.jobs[name]
}

func (s *survey) listJobs(ctx context.Context) {
	s.listedJobs = map[types.NamespacedName]*policy.Job{}
	_ = s.EachJob(ctx, s.NamespaceOf(s.selection), "", func(job *batchv1.Job) { // any that it misses is read by itself
		if job.Status.Active == 1 {
			s.listedJobs[types.NamespacedName{Namespace: job.Namespace, Name: job.Name}] = new(policy.SummarizeJob(job))
		}
	})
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
