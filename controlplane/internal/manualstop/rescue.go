package manualstop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// pullTimeout allows for the node fetching our image, and for a proxy that drains.
const pullTimeout = 2 * time.Minute

// Rescuer ends stuck pods, whether or not their sidecars have initd.
type Rescuer struct {
	Cluster *cluster.Cluster
	// Image is Lastcall's. UID is the sidecars' user where the pod does not say, or -1.
	Image string
	UID   int64
	// Force allows SIGKILL after the grace, which fails the pod.
	Force    bool
	Replacer policy.Replacer

	trials turns[pullTrial]
	jobs   turns[sync.Mutex]
}

// Rescue is the plan for one pod.
type Rescue struct {
	Pod     *corev1.Pod
	Summary *policy.Pod
	// The sidecars in which no initd answers are all ToReplace or, if a guard forbids that, all ToSignal.
	ToReplace, ToSignal []policy.Container
	// Risk is what Risk says of signalling them.
	Risk string
}

// FindStuck returns the pods whose workload has ended for good, and a Refusal for each other pod that was named.
// It fails if it cannot read all that the controller would, since it could then miss an opt-out.
func (r *Rescuer) FindStuck(ctx context.Context, pods cluster.Selection) (stuck []*Rescue, refusals []error, err error) {
	var unread error
	err = r.Cluster.EachPod(ctx, pods, func(pod *corev1.Pod) {
		summary, err := r.Cluster.Summarize(ctx, pod)
		unread = cmp.Or(unread, err)
		verdict := policy.Decide(summary, time.Now())
		if verdict.Reason == policy.WorkloadEnded {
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

// Assess looks for each sidecar's initd, which a swapped image does not show in the spec. It changes nothing.
func (r *Rescuer) Assess(ctx context.Context, rescue *Rescue) {
	for _, sidecar := range rescue.Summary.RunningSidecars() {
		if sidecar.Sidecar.Initd == policy.InjectedInitd {
			continue
		}
		if _, err := r.Cluster.AskInitd(ctx, rescue.Summary, sidecar); err != nil {
			rescue.ToSignal = append(rescue.ToSignal, sidecar)
		}
	}
	if len(rescue.ToSignal) == 0 {
		return
	}
	route := r.routeOf(ctx, rescue.Summary, rescue.ToSignal[0])
	if route.Way != policy.NoWay {
		rescue.ToReplace, rescue.ToSignal = rescue.ToSignal, nil
	}
	rescue.Risk = Risk(rescue.Pod, rescue.Summary, rescue.ToSignal)
	if rescue.Risk != "" && r.Replacer.Image != "" {
		rescue.Risk += ". The exit image cannot end it, because " + route.Why
	}
}

// Run stops the sidecars in order, and tells say how each one ended.
func (r *Rescuer) Run(ctx context.Context, rescue *Rescue, say func(string)) error {
	// The Job's limit may have room for only one pod's restarts.
	if name := rescue.Summary.RestartingJob(); name != "" && len(rescue.ToReplace) > 0 {
		turn := r.jobs.of(rescue.Pod.Namespace, name)
		turn.Lock()
		defer turn.Unlock()
	}
	for _, sidecar := range rescue.Summary.RunningSidecars() {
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
	if slices.Contains(policy.Names(rescue.ToReplace), sidecar.Name) {
		return r.replace(ctx, rescue, sidecar)
	}
	if !slices.Contains(policy.Names(rescue.ToSignal), sidecar.Name) {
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
