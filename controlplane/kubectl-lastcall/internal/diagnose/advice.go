package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manualstop"
	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

// This is the one source of advice on ending a pod. It tries each change on a copy of the pod, and asks the plan again.
// So one look gives every command that the pod needs.

// maxChanges is more than any pod needs. It guards against a change that has no effect.
const maxChanges = 8

// remedy is the safest way to end a pod.
type remedy struct {
	commands []Command
	// rest is what no command that may be run unread can do.
	rest string
}

func (r remedy) String() string {
	var parts []string
	for _, command := range r.commands {
		parts = append(parts, strings.TrimPrefix(command.Note+": "+command.Line, ": "))
	}
	return strings.TrimSuffix(strings.TrimPrefix(strings.Join(parts, "; then ")+"; "+r.rest, "; "), "; ")
}

func (f Facts) withRemedy(d Diagnosis) Diagnosis {
	r := f.remedy(true)
	d.Remedy, d.Fix = r.commands, r.rest
	return d
}

// remedy covers every sidecar, and not only those that are due first. mayStop is false once `stop` has failed.
func (f Facts) remedy(mayStop bool) (r remedy) {
	for range maxChanges {
		verdict, plan := policy.Decide(f.Summary, f.Now), f.rescuePlan()
		onlyInitd := len(f.withoutInitd()) == 0 && !plan.Cause.Lasts() && verdict.Reason != reason.SidecarRestarts
		if mayStop && onlyInitd && f.Summary.WorkIsDone() {
			r.commands = append(r.commands, f.ends("", "stop", f.Pod.Name, ""))
			break
		}
		command, changed, found := f.nextChange(verdict, plan)
		if !found {
			last := f.lastStep(verdict, plan)
			return remedy{append(r.commands, last.commands...), last.rest}
		}
		r.commands = append(r.commands, command)
		// The controlplane hears of a change to a pod at once, but does not watch Jobs.
		wakesControlplane := changed.Pod != f.Pod
		if f = changed; !f.Summary.WorkIsDone() || wakesControlplane && f.endsByItself() {
			break
		}
	}
	return r
}

// nextChange undoes something that holds both the controlplane and `rescue` back.
func (f Facts) nextChange(verdict policy.Verdict, plan policy.Plan) (_ Command, changed Facts, found bool) {
	why, sidecars := f.Summary.Suspicion()
	switch fix := plan.Cause.Fix; {
	case why != "":
		f.Job = f.jobWith(func(job *policy.Job) { // its other pods get the same advice, and are then no longer at work
			job.Pods = slices.DeleteFunc(slices.Clone(job.Pods), func(other *policy.Pod) bool { return len(other.Suspects()) > 0 })
		})
		note := why + ". Run this only if it does none of the work, and annotate the pod template too"
		return f.set(note, "annotate", names.Sidecars, sidecars)
	case verdict.Reason == reason.KeptOnFailure:
		return f.set("", "annotate", names.KeepOnFailure, "false")
	case verdict.Reason == reason.Lingering:
		return f.set("", "annotate", names.Linger, "0")
	case verdict.OptOut == policy.TurnedOff:
		return f.set("somebody has opted out, so ask before you overrule that", f.verbOfOptOut(), names.Enabled, "true")
	case verdict.Reason == reason.OptedOut:
		f.Defaults.OptOut = policy.NoOptOut
		return newCommand("this lets Lastcall act on every pod of the namespace",
			"kubectl label namespace", f.Pod.Namespace, "--overwrite "+names.Enabled+"=true"), f.with(new(*f.Pod)), true
	case !verdict.IsDue():
	case fix.Method != "":
		return f.set("run this only if the native sidecar sends nothing as it stops", "annotate", names.Method, string(fix.Method))
	case fix.BackoffLimit > 0:
		f.Job = f.jobWith(func(job *policy.Job) { job.BackoffLimit = fix.BackoffLimit })
		return newCommand("the exit image costs a restart", "kubectl patch -n "+f.Pod.Namespace, f.job(),
			fmt.Sprintf(`-p '{"spec": {"backoffLimit": %d}}'`, fix.BackoffLimit)), f, true
	}
	return Command{}, f, false
}

func (f Facts) lastStep(verdict policy.Verdict, plan policy.Plan) remedy {
	left := plan.Cause.Lasts() && !plan.NeedsJob
	note, target, flags := "", f.Pod.Name, ""
	switch {
	case plan.Cause.Fix.Wait:
		return remedy{rest: "wait until the other pods of " + f.job() + " have done their work"}
	case !verdict.IsDue() || left && manualstop.HasDeviceClaims(f.Pod) || !left && len(f.withoutInitd()) == 0:
		return remedy{rest: f.deleteInstead()}
	case left:
		note, flags = "unless you can mend the cause, only this is left. A full node may then reject the next pod", "--set-phase"
	case f.Rescue.LacksImage(plan) && f.Controller == NotInstalled:
		note, flags = "first set IMAGE to the full name of the lastcall image", `--image "$IMAGE"`
	}
	if !left && f.Summary.RestartingJob() != "" && len(plan.By(policy.ByReplacing)) > 0 {
		target = f.job() // whose pods take turns
	}
	return remedy{commands: []Command{f.ends(note, "rescue", target, flags)}}
}

// endsByItself does not count on a signal to a program that we do not know, which may ignore it.
func (f Facts) endsByItself() bool {
	plan := f.plan()
	mayIgnore := slices.ContainsFunc(plan.By(policy.BySignal), func(c policy.Container) bool { return !c.Sidecar.ExitsZero })
	return f.Controller == Working && policy.Decide(f.Summary, f.Now).IsDue() && !plan.Cause.Lasts() && !mayIgnore
}

func (f Facts) verbOfOptOut() string {
	text, labelled := f.Pod.Labels[names.Enabled]
	if on, _ := human.Bool(text); labelled && !on {
		return "label"
	}
	return "annotate"
}

// set annotates or labels the pod.
func (f Facts) set(note, verb, key, value string) (Command, Facts, bool) {
	pod := new(*f.Pod)
	pod.Annotations, pod.Labels = maps.Clone(pod.Annotations), maps.Clone(pod.Labels)
	if verb == "label" {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value)
	} else {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	return newCommand(note, "kubectl "+verb+" pod -n "+pod.Namespace, pod.Name, "--overwrite "+key+"="+value), f.with(pod), true
}

func (f Facts) ends(note, verb, target, flags string) Command {
	command := newCommand(note, "kubectl lastcall "+verb+" -n "+f.Pod.Namespace, target, flags)
	command.comesLast = true
	return command
}

func (f Facts) with(pod *corev1.Pod) Facts {
	f.Pod, f.Summary = pod, policy.Summarize(pod, f.Profiles).WithDefaults(f.Defaults)
	return f
}

func (f Facts) jobWith(change func(*policy.Job)) *policy.Job {
	if f.Job == nil {
		return nil
	}
	job := *f.Job
	change(&job)
	return &job
}

// job is quoted, because a pod's author can write any name for its owner.
func (f Facts) job() string { return shellquote.Join("job/" + f.Summary.Job()) }

// withoutInitd returns the sidecars in which a rescue would find no initd.
func (f Facts) withoutInitd() []policy.Container {
	return policy.Filter(f.Summary.SidecarsLeft(), func(c policy.Container) bool {
		return c.Sidecar.Initd != policy.InjectedInitd && (c.State != policy.Running || f.Initds[c.Name] == nil)
	})
}

// deleteInstead names the Job, which would replace a pod that was deleted.
func (f Facts) deleteInstead() string {
	if f.Summary.Job() != "" {
		return "once all of its work is done, delete the Job: kubectl delete -n " + f.Pod.Namespace + " " + f.job()
	}
	return "delete the pod, since its work is done: " + f.command("delete pod")
}

// Command is one step of a remedy.
type Command struct {
	// Note is what to know before running it.
	Note string `json:"note,omitempty"`
	Line string `json:"command"`

	// These are the parts of Line.
	start, target, flags string
	// comesLast is set for one that ends pods, and so must follow every change to them.
	comesLast bool
}

func newCommand(note, start, target, flags string) Command {
	return Command{Note: note, Line: strings.TrimSpace(start + " " + target + " " + flags), start: start, target: target, flags: flags}
}

// Commands joins the remedies of all the pods. Those that differ only in their targets become one, with a line for each note.
func (r Report) Commands() (commands []Command) {
	var kinds []Command
	targets, notes := map[Command][]string{}, map[Command][]string{}
	for _, row := range r.Items {
		for _, command := range row.Remedy {
			kind := Command{start: command.start, flags: command.flags, comesLast: command.comesLast}
			if targets[kind] == nil {
				kinds = append(kinds, kind)
			}
			targets[kind], notes[kind] = append(targets[kind], command.target), append(notes[kind], command.Note)
		}
	}
	join := func(items []string, separator string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), separator)
	}
	for _, last := range []bool{false, true} {
		for _, kind := range kinds {
			if kind.comesLast == last {
				note := strings.TrimSpace(join(notes[kind], "\n"))
				commands = append(commands, newCommand(note, kind.start, join(targets[kind], " "), kind.flags))
			}
		}
	}
	return commands
}
