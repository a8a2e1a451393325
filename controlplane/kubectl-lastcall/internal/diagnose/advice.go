package diagnose

import (
	"fmt"

	"github.com/kballard/go-shellquote"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manualstop"
	"github.com/lastcall/lastcall/proto/human"
	"github.com/lastcall/lastcall/proto/names"
)

// This is the one source of advice on ending a pod. Each step that it names either ends the pod
// or changes it, so that to follow it never leads back to where one began.

// anyImage stands for the image that a person must name when Lastcall is not installed.
const anyImage = "LASTCALL_IMAGE"

// howToEnd is for a pod whose workload has ended. It covers every sidecar, and not only those that are due first.
func (f Facts) howToEnd() string {
	restarts := policy.Decide(f.Summary, f.Now).Reason == policy.SidecarRestarts
	if len(f.bare()) == 0 && !f.rescuePlan().Cause.Lasts() && !restarts {
		return f.command("lastcall stop")
	}
	return f.insteadOfStop()
}

func (f Facts) insteadOfStop() string {
	verdict, plan := policy.Decide(f.Summary, f.Now), f.rescuePlan()
	switch {
	case f.howToLetGo(verdict) != "":
		return f.howToLetGo(verdict)
	case !verdict.IsDue():
		return f.deleteInstead()
	case plan.Cause.Lasts() && manualstop.HasDeviceClaims(f.Pod):
		return plan.Cause.String() + ". So " + f.deleteInstead()
	case plan.Cause.Lasts():
		return fmt.Sprintf("%s. Otherwise run `%s`, after which the next pod on a full node may be rejected. Or %s",
			plan.Cause, f.command("lastcall rescue", "--set-phase"), f.deleteInstead())
	case len(f.bare()) == 0: // a rescue would only do what a stop does
		return f.deleteInstead()
	}
	rescue := f.command("lastcall rescue")
	if plan.After != "" {
		rescue = "kubectl lastcall rescue -n " + f.Pod.Namespace + " job/" + f.Summary.Job()
	}
	if f.Rescue.LacksImage(plan) && f.Controller == NotInstalled {
		rescue += " --image " + anyImage
	}
	return rescue
}

// howToLetGo undoes the setting that holds both the controlplane and `rescue` back.
func (f Facts) howToLetGo(verdict policy.Verdict) string {
	set := func(verb, key, value string) string { return f.command(verb+" pod", "--overwrite", key+"="+value) }
	switch {
	case verdict.Reason == policy.KeptOnFailure:
		return set("annotate", names.KeepOnFailure, "false")
	case verdict.Reason == policy.Lingering:
		return set("annotate", names.Linger, "0")
	case verdict.Reason != policy.OptedOut:
		return ""
	case verdict.OptOut != policy.TurnedOff:
		return fmt.Sprintf("let Lastcall act on the whole namespace: kubectl label namespace %s --overwrite %s=true",
			f.Pod.Namespace, names.Enabled)
	}
	if text, labelled := f.Pod.Labels[names.Enabled]; labelled {
		if on, _ := human.Bool(text); !on {
			return set("label", names.Enabled, "true")
		}
	}
	return set("annotate", names.Enabled, "true")
}

// bare returns the sidecars in which a rescue would find no initd.
func (f Facts) bare() []policy.Container {
	return policy.Filter(f.Summary.SidecarsLeft(), func(c policy.Container) bool {
		return c.Sidecar.Initd != policy.InjectedInitd && (c.State != policy.Running || f.Initds[c.Name] == nil)
	})
}

// deleteInstead names the Job, which would replace a pod that was deleted.
func (f Facts) deleteInstead() string {
	if owner := metav1.GetControllerOf(f.Pod); owner != nil && owner.Kind == "Job" {
		return "once all of its work is done, delete the Job: kubectl delete job -n " + f.Pod.Namespace + " " + shellquote.Join(owner.Name)
	}
	return "delete the pod, since its work is done: " + f.command("delete pod")
}
