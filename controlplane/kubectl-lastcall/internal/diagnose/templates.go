package diagnose

import (
	"context"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

// TemplatesReport is the output of `status --templates`.
type TemplatesReport struct {
	// Preview is set if none of it happens yet, because Lastcall is not installed or is in a dry run.
	Preview bool             `json:"preview"`
	Items   []TemplateReport `json:"items"`
	Pods    []HungPod        `json:"hungPods"`
}

// HungPod is a pod that hangs now.
type HungPod struct {
	Namespace    string         `json:"namespace"`
	Name         string         `json:"name"`
	WaitingSince time.Time      `json:"waitingSince"`
	Outcome      policy.Outcome `json:"outcome,omitzero"`
	Ending
}

// Templates says what Lastcall does, or would do, to each CronJob, each unfinished Job and each pod that hangs.
func Templates(ctx context.Context, c *cluster.Cluster, selection cluster.Selection) (TemplatesReport, error) {
	result := TemplatesReport{Preview: c.NotInstalled() || c.Settings().DryRun, Items: []TemplateReport{}, Pods: []HungPod{}}
	injector, err := c.Injector()
	if err != nil && c.Settings().Webhook {
		return result, err
	}
	err = eachTemplate(ctx, c, selection, func(kind string, owner *metav1.ObjectMeta, job *batchv1.JobSpec) {
		row := tryTemplate(ctx, c, injector, owner, job)
		row.Namespace, row.Kind, row.Name = owner.Namespace, kind, owner.Name
		result.Items = append(result.Items, row)
	})
	if err != nil {
		return result, err
	}
	survey, err := Survey(ctx, c, selection)
	for _, pod := range survey.Items {
		if pod.Hangs() {
			result.Pods = append(result.Pods, HungPod{pod.Namespace, pod.Name, pod.WaitingSince, pod.Outcome, pod.Ending})
		}
	}
	return result, err
}

func eachTemplate(
	ctx context.Context, c *cluster.Cluster, selection cluster.Selection, visit func(string, *metav1.ObjectMeta, *batchv1.JobSpec),
) error {
	namespace, options := c.NamespaceOf(selection), metav1.ListOptions{LabelSelector: selection.Labels}
	cronJobs, err := c.BatchV1().CronJobs(namespace).List(ctx, options)
	if err != nil {
		return err
	}
	for _, cronJob := range cronJobs.Items {
		visit("CronJob", &cronJob.ObjectMeta, &cronJob.Spec.JobTemplate.Spec)
	}
	return c.EachJob(ctx, namespace, selection.Labels, func(job *batchv1.Job) {
		if !slices.ContainsFunc(job.Status.Conditions, isFinal) {
			visit("Job", &job.ObjectMeta, &job.Spec)
		}
	})
}

func isFinal(condition batchv1.JobCondition) bool {
	return condition.Status == corev1.ConditionTrue && (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed)
}

// tryTemplate sends a pod through a dry run, since only that shows what a mesh would add.
func tryTemplate(
	ctx context.Context, c *cluster.Cluster, injector inject.Injector, owner *metav1.ObjectMeta, job *batchv1.JobSpec,
) TemplateReport {
	if !c.Watches(owner.Namespace) {
		return TemplateReport{Sidecars: []string{}, Depends: Independent, Message: "the controlplane does not watch this namespace"}
	}
	admitted, err := c.CoreV1().Pods(owner.Namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: owner.Name + "-", Labels: job.Template.Labels, Annotations: job.Template.Annotations},
		Spec:       job.Template.Spec,
	}, dryRun)
	if err == nil {
		injector.Defaults, err = c.DefaultsIn(ctx, owner.Namespace)
	}
	if err != nil {
		return TemplateReport{Sidecars: []string{}, Depends: DependsMaybe, Message: "cannot tell: " + err.Error()}
	}
	admitted.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, batchv1.SchemeGroupVersion.WithKind("Job"))}

	settings := c.Settings()
	lastcall := Lastcall{Injector: injector, Planner: settings.Planner()}
	lastcall.Admits = settings.Webhook && !lastcall.Planner.Excludes(owner.Namespace)
	row := lastcall.Template(job, admitted)
	if _, _, injected := inject.ChoiceOf(admitted); row.Reason != "" && !injected && c.Config != nil && !settings.DryRun {
		row.Warnings = append(row.Warnings,
			"but the webhook did not inject a trial pod; run `kubectl lastcall check -n "+owner.Namespace+"`")
	}
	return row
}

// Dependence is whether a template's pods need Lastcall in order to end.
type Dependence string

// It is unknown if the API server would not try the template.
const (
	Depends      Dependence = "yes"
	Independent  Dependence = "no"
	DependsMaybe Dependence = "unknown"
)

// TemplateReport is about the pods that a Job or a CronJob has yet to make.
type TemplateReport struct {
	Namespace string        `json:"namespace"`
	Kind      string        `json:"kind"`
	Name      string        `json:"name"`
	Sidecars  []string      `json:"sidecars"`
	Depends   Dependence    `json:"dependsOnLastcall"`
	Method    policy.Method `json:"method,omitempty"`
	Reason    reason.Reason `json:"reason,omitempty"`
	Message   string        `json:"message"`
	Holds     []inject.Hold `json:"holds,omitempty"`
	// Order is that of spec.containers, if Lastcall changes it.
	Order    []string `json:"containerOrder,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Lastcall is an installation as it acts in one namespace, or would with no dry run.
type Lastcall struct {
	inject.Injector
	// Admits is false if the webhook does not see the namespace's pods.
	Admits  bool
	Planner policy.Planner
}

// Template says what becomes of a Job's pod, given that pod as the cluster's webhooks would admit it.
func (l Lastcall) Template(job *batchv1.JobSpec, admitted *corev1.Pod) TemplateReport {
	l.ReadJob = func() *policy.Job { return new(policy.SummarizeJob(&batchv1.Job{Spec: *job})) }
	l.FailingPod = inject.FailingPodOf(admitted)
	preview := inject.Preview{Pod: admitted}
	if l.Admits {
		preview = l.Preview(admitted)
	}
	summary := policy.Summarize(preview.Pod, l.Profiles).WithDefaults(l.Defaults)
	choice, native, injected := inject.ChoiceOf(preview.Pod)
	_, nativeAsWritten, _ := inject.ChoiceOf(&corev1.Pod{ObjectMeta: job.Template.ObjectMeta, Spec: job.Template.Spec})
	result := TemplateReport{
		Sidecars: append(policy.Names(summary.Sidecars()), native...), Depends: Depends,
		Holds: preview.Holds, Order: preview.Order, Warnings: preview.Warnings(),
	}
	withoutInitd := policy.Filter(summary.Sidecars(), func(c policy.Container) bool { return c.Sidecar.Initd == policy.UnknownInitd })

	switch verdict, exempt := policy.Exempt(summary); {
	case exempt && len(native) <= len(nativeAsWritten):
		result.Depends, result.Message = Independent, verdict.String()
		return result
	case injected:
		result.Method, result.Reason, result.Message = choice.Method, choice.Reason, choice.String()
	case len(withoutInitd) == 0:
		result.Method, result.Message = policy.MethodInitd, "its sidecars run initd, and the controlplane stops them"
	default:
		result.Method, result.Message = policy.MethodInitd, "the controlplane stops its sidecars only if their images hold initd"
	}
	if len(withoutInitd) == 0 {
		return result
	}
	plan := l.planAfterSuccess(preview.Pod, withoutInitd)
	switch {
	case plan.Cause.Lasts():
		result.Warnings = append(result.Warnings,
			fmt.Sprintf("its pods hang unless the image of %s holds initd: %s", list(withoutInitd), plan.Cause.Why))
	case injected:
		result.Warnings = append(result.Warnings, "not every sidecar gets initd: "+describe(plan))
	default:
		result.Method, result.Message = policy.Method(routeOf(plan)), describe(plan)+", unless its image holds initd"
	}
	return result
}

// planAfterSuccess is the plan for a pod that has done its work, and in some of whose sidecars no initd answers.
func (l Lastcall) planAfterSuccess(template *corev1.Pod, withoutInitd []policy.Container) policy.Plan {
	pod, now := *template, metav1.Now()
	pod.Status = corev1.PodStatus{}
	for _, c := range policy.Summarize(template, l.Profiles).WithDefaults(l.Defaults).Containers {
		state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
		if c.IsWorkload() {
			state = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: now}}
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, Ready: true, State: state})
	}
	evidence := policy.Evidence{Answers: noInitdIn(withoutInitd), Job: l.ReadJob()}
	return l.Planner.Plan(policy.Summarize(&pod, l.Profiles).WithDefaults(l.Defaults), evidence, now.Time)
}
