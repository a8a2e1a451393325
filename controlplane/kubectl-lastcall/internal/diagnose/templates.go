package diagnose

import (
	"context"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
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
