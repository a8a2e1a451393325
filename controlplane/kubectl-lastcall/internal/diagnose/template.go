package diagnose

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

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

// TemplateReport is about the pods that a Job or a CronJob has yet to make.
type TemplateReport struct {
	Namespace string              `json:"namespace"`
	Kind      string              `json:"kind"`
	Name      string              `json:"name"`
	Sidecars  []string            `json:"sidecars"`
	Depends   Dependence          `json:"dependsOnLastcall"`
	Method    policy.Method       `json:"method,omitempty"`
	Reason    inject.ChoiceReason `json:"reason,omitempty"`
	Message   string              `json:"message"`
	Holds     []inject.Hold       `json:"holds,omitempty"`
	// Order is that of spec.containers, if Lastcall changes it.
	Order    []string `json:"containerOrder,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Lastcall is an installation as it acts in one namespace, or would with no dry run.
type Lastcall struct {
	inject.Injector
	// Admits is false if the webhook does not see the namespace's pods.
	Admits   bool
	Replacer policy.Replacer
}

// Template says what becomes of a Job's pod, given that pod as the cluster's webhooks would admit it.
func (l Lastcall) Template(job *batchv1.JobSpec, admitted *corev1.Pod) TemplateReport {
	l.FailurePolicy = job.PodFailurePolicy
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
	bare := policy.Filter(summary.Sidecars(), func(c policy.Container) bool { return c.Sidecar.Initd == policy.UnknownInitd })

	switch verdict, exempt := policy.Exempt(summary); {
	case exempt && len(native) <= len(nativeAsWritten):
		result.Depends, result.Message = Independent, verdict.String()
		return result
	case injected:
		result.Method, result.Reason, result.Message = choice.Method, choice.Reason, choice.String()
	case len(bare) == 0:
		result.Method, result.Message = policy.MethodInitd, "its sidecars run initd, and the controlplane stops them"
	case l.Replacer.Covers(summary):
		result.Method, result.Message = policy.MethodReplace, "its sidecars get the exit image, unless their images hold initd"
	default:
		result.Method, result.Message = policy.MethodInitd, "the controlplane stops its sidecars only if their images hold initd"
	}
	if len(bare) > 0 {
		result.Warnings = append(result.Warnings, l.warnOfBare(job, summary, bare, injected)...)
	}
	return result
}

func (l Lastcall) warnOfBare(job *batchv1.JobSpec, pod *policy.Pod, bare []policy.Container, othersHaveInitd bool) []string {
	around := policy.Evidence{NoInitd: bare}
	if pod.RestartingJob() != "" {
		around.Job = &policy.Job{BackoffLimit: ptr.Deref(job.BackoffLimit, defaultBackoffLimit)}
	}
	if route := l.Replacer.Plan(pod, around, time.Now()).Route; route.Way == policy.NoWay {
		return []string{fmt.Sprintf("its pods hang unless the image of %s holds initd, because %s", list(bare), route)}
	}
	if othersHaveInitd {
		return []string{list(bare) + " gets no initd, and is ended by the exit image"}
	}
	return nil
}

// defaultBackoffLimit is for a CronJob's template, in which the API server fills in none.
const defaultBackoffLimit = 6
