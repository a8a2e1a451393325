package manualstop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

const (
	pollInterval = 250 * time.Millisecond
	// pullTimeout allows for the node fetching our image, and for a proxy that drains.
	pullTimeout = 2 * time.Minute
)

// Run follows the plan, which it makes afresh at each look, until the pod has ended. It tells say what happens.
// A Refusal means that the pod is left as it is, for a cause that has only now shown.
func (r *Rescuer) Run(ctx context.Context, rescue *Rescue, say func(string)) error {
	if rescue.SetsPhase {
		return r.setPhase(ctx, rescue, say)
	}
	run := &run{Rescuer: r, Rescue: rescue, say: say, left: rescue.Summary.SidecarsLeft(), said: slices.Clone(rescue.Risks)}
	run.allowTime()
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, run.look)
	if _, refused := errors.AsType[Refusal](err); refused && r.MaySetPhase && !HasDeviceClaims(rescue.Pod) {
		say(err.Error() + ". " + PhaseRisk)
		return r.setPhase(ctx, rescue, say)
	}
	return err
}

// run is a Rescue that is under way.
type run struct {
	*Rescuer
	*Rescue
	say func(string)
	// left are the sidecars whose end we have yet to report.
	left        []policy.Container
	said, saved []string
	// turn is when the next step may be taken, if it has had to wait.
	turn, deadline time.Time
}

func (r *run) allowTime() {
	r.deadline = time.Now().Add(max(r.Summary.TerminationGrace, r.Summary.Annotations.Grace) + pullTimeout)
}

func (r *run) look(ctx context.Context) (done bool, err error) {
	pod, summary, err := r.reread(ctx, r.Rescue)
	if apierrors.IsNotFound(err) {
		r.say("the pod is gone")
		return true, nil
	} else if err != nil {
		return false, err
	}
	if err := r.reportExits(pod, summary); err != nil {
		return false, err
	}
	verdict := policy.Decide(summary, time.Now())
	switch {
	case summary.Final || len(r.left) == 0 && len(verdict.Containers) > 0: // the rest are not ours to end
		return true, nil
	case !verdict.WorkloadHasEnded():
		return false, fmt.Errorf("it is no longer stuck: %s", verdict)
	}

	plan := r.plan(ctx, summary, r.evidence)
	for _, risk := range plan.Risks {
		if !slices.Contains(r.said, risk) {
			r.said = append(r.said, risk)
			r.say("warning: " + risk)
		}
	}
	switch {
	case plan.Cause.Lasts() || plan.After != "":
		return false, refuse("skipped, because %s", plan.Cause)
	case time.Now().After(r.deadline):
		return false, fmt.Errorf("it has not ended in time: %s", strings.TrimSuffix(verdict.String()+"; "+plan.Cause.Why, "; "))
	}
	return false, r.carryOut(ctx, pod, summary, plan)
}

func (r *run) carryOut(ctx context.Context, pod *corev1.Pod, summary *policy.Pod, plan policy.Plan) error {
	steps := plan.Next()
	if len(steps) == 0 {
		return r.call(ctx, summary, plan.With(policy.Call))
	}
	if r.turn.IsZero() {
		r.turn = time.Now().Add(r.pacer.Reserve(summary, steps))
		r.allowTime()
	}
	if time.Now().Before(r.turn) {
		return nil
	}
	if steps[0].Action != policy.Rehearse {
		if saved, err := r.saveLogsOnce(ctx, pod, plan); saved || err != nil {
			return err // saving takes time, so the plan is made again
		}
	}
	r.turn = time.Time{}
	err := delivery.Patcher{Pods: r.Cluster.CoreV1()}.Take(ctx, r.Planner.Planner, summary, pod.ResourceVersion, steps)
	if refusal, refused := errors.AsType[delivery.RefusedContainer](err); refused {
		r.evidence.Refusal = refusal.Error()
		return nil
	}
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// saveLogsOnce comes before the first sidecar is stopped, so that a pod whose log cannot be saved stays as it was.
func (r *run) saveLogsOnce(ctx context.Context, pod *corev1.Pod, plan policy.Plan) (savedAny bool, err error) {
	for _, sidecar := range plan.By(policy.ByReplacing) {
		if slices.Contains(r.saved, sidecar.Name) || sidecar.Replacement != policy.NotReplaced {
			continue
		}
		r.saved, savedAny = append(r.saved, sidecar.Name), true
		files, err := r.saveLogs(ctx, pod, sidecar)
		switch {
		case err != nil && !r.Force:
			return false, refuse("skipped, because %w; name another --log-dir, or give it up with --force", err)
		case err != nil:
			r.say("warning: " + err.Error())
		case len(files) > 0:
			r.say("saved the log of " + sidecar.Name + " in " + strings.Join(files, " and "))
		}
	}
	return savedAny, nil
}

func (r *run) call(ctx context.Context, summary *policy.Pod, steps []policy.Step) error {
	for _, step := range steps {
		outcome, err := Stop(ctx, r.Cluster, summary, step.Sidecar, "kubectl lastcall rescue")
		if err != nil {
			return err
		}
		if outcome == restarted {
			return errRestarted(step.Sidecar)
		}
	}
	return nil
}

func (r *run) reportExits(pod *corev1.Pod, summary *policy.Pod) (err error) {
	r.left = policy.Filter(r.left, func(before policy.Container) bool {
		now := summary.Containers[policy.IndexOf(summary.Containers, before.Name)]
		switch {
		case now.Replacement == policy.ExitImageFailed:
			err = errors.New(reason.CannotPullExitImage.Say(now.Name))
		case now.Replacement == policy.ExitImageRan:
			r.say(now.Name + " stopped with exit code 0, by the exit image")
		case now.Replacement == policy.ReplacePending && !summary.Final:
			return true
		case now.Ended():
			r.say(now.Name + " " + howItStopped(pod, now))
		case before.State == policy.Running && now.Run != before.Run && r.Force && summary.HasAttempts():
			err = errRestarted(now)
		default:
			return true
		}
		r.allowTime()
		return false
	})
	return err
}

func errRestarted(sidecar policy.Container) error {
	return fmt.Errorf("%s %s, because it did not exit 0; delete the pod", sidecar.Name, restarted)
}

func (r *Rescuer) reread(ctx context.Context, rescue *Rescue) (*corev1.Pod, *policy.Pod, error) {
	pod, err := r.Cluster.CoreV1().Pods(rescue.Pod.Namespace).Get(ctx, rescue.Pod.Name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	if pod.UID != rescue.Pod.UID {
		return nil, nil, errors.New("the pod is gone, and another has its name")
	}
	summary, err := r.Cluster.Summarize(ctx, pod)
	return pod, summary, err
}

// saveLogs keeps what the kubelet drops with a replaced container: the log of its present run, and of the one before.
func (r *Rescuer) saveLogs(ctx context.Context, pod *corev1.Pod, sidecar policy.Container) (files []string, err error) {
	var runs []bool
	if sidecar.State != policy.NotStarted {
		runs = append(runs, false)
	}
	if sidecar.State == policy.Running && podspec.StatusOf(pod.Status.ContainerStatuses, sidecar.Name).RestartCount > 0 {
		runs = append(runs, true)
	}
	for _, previous := range runs {
		file, err := r.saveLog(ctx, pod, &corev1.PodLogOptions{Container: sidecar.Name, Previous: previous})
		if err != nil {
			return files, fmt.Errorf("the log of %s cannot be saved: %w", sidecar.Name, err)
		}
		files = append(files, file)
	}
	return files, nil
}

// saveLog makes a new file, which only this user can read, since a log may hold secrets.
func (r *Rescuer) saveLog(ctx context.Context, pod *corev1.Pod, which *corev1.PodLogOptions) (path string, err error) {
	log, err := r.Cluster.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, which).Stream(ctx)
	if err != nil {
		return "", err
	}
	defer log.Close()
	if err := os.MkdirAll(r.LogDir, 0o700); err != nil {
		return "", err
	}
	name := fmt.Sprintf("%s_%.100s_%s_", pod.Namespace, pod.Name, which.Container) // a file's name has at most 255 bytes
	if which.Previous {
		name += "previous_"
	}
	file, err := os.CreateTemp(r.LogDir, name+"*.log")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, log)
	return file.Name(), errors.Join(err, file.Sync(), file.Close())
}
