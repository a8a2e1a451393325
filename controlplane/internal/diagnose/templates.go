package diagnose

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// Dependence is whether a template's pods need Lastcall in order to end.
type Dependence string

// It is unknown if the API server would not try the template.
const (
	Depends      Dependence = "yes"
	Independent  Dependence = "no"
	DependsMaybe Dependence = "unknown"
)

// TemplatesReport is the output of `status --templates`.
type TemplatesReport struct {
	Items []TemplateReport `json:"items"`
}

// TemplateReport is about the pods that a Job or a CronJob has yet to make.
type TemplateReport struct {
	Namespace string        `json:"namespace"`
	Kind      string        `json:"kind"`
	Name      string        `json:"name"`
	Sidecars  []string      `json:"sidecars"`
	Depends   Dependence    `json:"dependsOnLastcall"`
	Method    policy.Method `json:"method,omitempty"`
	Message   string        `json:"message"`
}

// Template judges a pod as it was written, and as the cluster's webhooks would admit it.
func Template(written, admitted *corev1.Pod, summary *policy.Pod) TemplateReport {
	choice, native, injected := inject.ChoiceOf(admitted)
	result := TemplateReport{Sidecars: append(policy.Names(summary.Sidecars()), native...), Depends: Depends}
	_, nativeAsWritten, _ := inject.ChoiceOf(written)
	verdict, exempt := policy.Exempt(summary)
	switch {
	case len(native) > len(nativeAsWritten):
		result.Method, result.Message = policy.MethodNative, "the webhook makes its sidecars native"
	case exempt:
		result.Depends, result.Message = Independent, verdict.String()
	case injected && choice.Method == policy.MethodInitd:
		result.Method, result.Message = policy.MethodInitd, "its sidecars get initd, and the controlplane stops them"
	case summary.Annotations.Method == policy.MethodReplace:
		result.Method, result.Message = policy.MethodReplace, "the controlplane gives its sidecars the exit image"
	default:
		result.Method = policy.MethodInitd
		result.Message = "the controlplane stops its sidecars if their images hold initd; if not, it needs the replace route"
	}
	return result
}

// Templates tries each CronJob and each unfinished Job in a dry run, since only that shows what a mesh would add.
func Templates(ctx context.Context, c *cluster.Cluster, selection cluster.Selection) (TemplatesReport, error) {
	result := TemplatesReport{Items: []TemplateReport{}}
	add := func(kind string, owner *metav1.ObjectMeta, template corev1.PodTemplateSpec) {
		row := tryTemplate(ctx, c, owner, template)
		row.Namespace, row.Kind, row.Name = owner.Namespace, kind, owner.Name
		result.Items = append(result.Items, row)
	}
	namespace, options := c.NamespaceOf(selection), metav1.ListOptions{LabelSelector: selection.Labels}
	cronJobs, err := c.BatchV1().CronJobs(namespace).List(ctx, options)
	if err != nil {
		return result, err
	}
	for _, cronJob := range cronJobs.Items {
		add("CronJob", &cronJob.ObjectMeta, cronJob.Spec.JobTemplate.Spec.Template)
	}
	options.Limit = jobsPerPage
	for {
		jobs, err := c.BatchV1().Jobs(namespace).List(ctx, options)
		if err != nil {
			return result, err
		}
		for _, job := range jobs.Items {
			if !slices.ContainsFunc(job.Status.Conditions, isFinal) {
				add("Job", &job.ObjectMeta, job.Spec.Template)
			}
		}
		if jobs.Continue == "" {
			return result, nil
		}
		options.Continue = jobs.Continue
	}
}

const jobsPerPage = 200

func isFinal(condition batchv1.JobCondition) bool {
	return condition.Status == corev1.ConditionTrue && (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed)
}

func tryTemplate(ctx context.Context, c *cluster.Cluster, owner *metav1.ObjectMeta, template corev1.PodTemplateSpec) TemplateReport {
	unknown := func(err error) TemplateReport {
		return TemplateReport{Sidecars: []string{}, Depends: DependsMaybe, Message: "cannot tell: " + err.Error()}
	}
	written := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: owner.Name + "-", Labels: template.Labels, Annotations: template.Annotations},
		Spec:       template.Spec,
	}
	admitted, err := c.CoreV1().Pods(owner.Namespace).Create(ctx, written, dryRun)
	if err != nil {
		return unknown(err)
	}
	summary, err := c.Summarize(ctx, admitted)
	if err != nil {
		return unknown(err)
	}
	return Template(written, admitted, summary)
}
