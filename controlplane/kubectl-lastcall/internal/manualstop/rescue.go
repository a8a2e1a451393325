package manualstop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

// pullTimeout allows for the node fetching our image, and for a proxy that drains.
const pullTimeout = 2 * time.Minute

// Rescuer ends stuck pods, whether or not their sidecars have initd.
type Rescuer struct {
	Cluster *cluster.Cluster
	Means
	// UID is the sidecars' user where the pod does not say, or -1.
	UID int64
	// Force takes a Risk, and allows SIGKILL after the grace. MaySetPhase ends what a Hindrance keeps from other ways.
	Force, MaySetPhase bool

	trials turns[pullTrial]
	jobs   turns[sync.Mutex]
}

// Rescue is the plan for one pod.
type Rescue struct {
	Pod     *corev1.Pod
	Summary *policy.Pod
	policy.Plan
	// Skipped is why nothing is done, or "".
	Skipped   string
	SetsPhase bool
}

// FindStuck returns the pods whose workload has ended for good, and a Refusal for each other pod that was named.
// It fails if it cannot read all that the controller would, since it could then miss an opt-out.
func (r *Rescuer) FindStuck(ctx context.Context, pods cluster.Selection) (stuck []*Rescue, refusals []error, err error) {
	var unread error
	err = r.Cluster.EachPod(ctx, pods, func(pod *corev1.Pod) {
		summary, err := r.Cluster.Summarize(ctx, pod)
		unread = cmp.Or(unread, err)
		verdict := policy.Decide(summary, time.Now())
		if Needs(verdict) {
			stuck = append(stuck, &Rescue{Pod: pod, Summary: summary})
		} else if pods.Named() && verdict.Reason != policy.Finished {
			refusals = append(refusals, refuse("pod/%s is not stuck: %s", pod.Name, verdict))
		}
	})
	if err != nil {
		return nil, nil, err
	}
	if unread != nil {
		return nil, nil, Unsure(unread)
	}
	return stuck, refusals, nil
}

// Unsure is the error for a pod that cannot be judged as the controller would judge it.
func Unsure(unread error) error {
	return fmt.Errorf("stopped nothing, because it is not certain which containers may be stopped: %w", unread)
}

// Assess decides what to do, and changes nothing. It looks for each sidecar's initd, which a swapped image does not show in the spec.
func (r *Rescuer) Assess(ctx context.Context, rescue *Rescue) {
	bare := policy.Filter(rescue.Summary.SidecarsLeft(), func(sidecar policy.Container) bool {
		if sidecar.Sidecar.Initd == policy.InjectedInitd {
			return false
		}
		_, err := r.Cluster.AskInitd(ctx, rescue.Summary, sidecar)
		return err != nil
	})
	around, err := r.surroundings(ctx, rescue.Summary)
	if err != nil && len(bare) > 0 {
		rescue.Skipped = err.Error()
		return
	}
	around.NoInitd = bare
	rescue.Plan = r.Plan(rescue.Summary, around, time.Now())
	r.choose(rescue)
}

func (r *Rescuer) choose(rescue *Rescue) {
	hindered := rescue.Obstacle != "" || rescue.Risk != "" && !r.Force
	switch {
	case hindered && !r.MaySetPhase:
		rescue.Skipped = rescue.Hindrance()
	case hindered && HasDeviceClaims(rescue.Pod):
		rescue.Skipped = "it has device claims, which another pod would get while its sidecars still run; delete it"
	case hindered:
		rescue.SetsPhase = true
	case r.LacksImage(rescue.Plan):
		rescue.Skipped = "it needs Lastcall's image, which cannot be looked up; give that with --image"
	}
}

// Run stops the sidecars in order, and tells say how each one ended.
func (r *Rescuer) Run(ctx context.Context, rescue *Rescue, say func(string)) error {
	if rescue.SetsPhase {
		return r.setPhase(ctx, rescue, say)
	}
	// The Job's limit may have room for only one pod's restarts.
	if name := rescue.Summary.RestartingJob(); name != "" && len(rescue.ToReplace) > 0 {
		turn := r.jobs.of(rescue.Pod.Namespace, name)
		turn.Lock()
		defer turn.Unlock()
	}
	for _, sidecar := range rescue.Summary.SidecarsLeft() {
		outcome, err := r.stop(ctx, rescue, sidecar)
		if err != nil {
			return err
		}
		if outcome == restarted {
			return fmt.Errorf("%s %s, because it did not exit 0; delete the pod", sidecar.Name, outcome)
		}
		say(sidecar.Name + " " + outcome)
	}
	return nil
}

func (r *Rescuer) stop(ctx context.Context, rescue *Rescue, sidecar policy.Container) (string, error) {
	if has(rescue.ToReplace, sidecar) {
		return r.replace(ctx, rescue, sidecar)
	}
	if !has(rescue.ToSignal, sidecar) {
		return Stop(ctx, r.Cluster, rescue.Summary, sidecar, "kubectl lastcall rescue")
	}
	grace := rescue.Summary.GraceFor(sidecar)
	giveUp, err := r.addContainer(ctx, rescue.Pod, grace, sidecar)
	if err != nil {
		return "", err
	}
	outcome, err := awaitExit(ctx, r.Cluster, rescue.Summary, sidecar, grace+pullTimeout, giveUp)
	if errors.Is(err, errStillRunning) && !r.Force {
		return "", fmt.Errorf("%w; --force would kill it, which fails the pod", err)
	}
	return outcome, err
}
