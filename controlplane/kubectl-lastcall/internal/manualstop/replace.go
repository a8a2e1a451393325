package manualstop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// pullTrial is what one namespace has shown of pulling the exit image. It is locked while a pod finds out.
type pullTrial struct {
	sync.Mutex
	works, fails bool
}

// turns has one of something for each key.
type turns[V sync.Mutex | pullTrial] struct{ values sync.Map }

func (t *turns[V]) of(namespace, name string) *V {
	value, _ := t.values.LoadOrStore(namespace+"/"+name, new(V))
	return value.(*V)
}

var errCannotPull = errors.New("the exit image did not run")

// replace tries one pod of a namespace before the others, since one that cannot pull the image may fail.
func (r *Rescuer) replace(ctx context.Context, rescue *Rescue, sidecar policy.Container) (string, error) {
	trial := r.trials.of(rescue.Pod.Namespace, string(sidecar.Sidecar.PullPolicy))
	trial.Lock()
	if trial.works {
		trial.Unlock()
		return r.replaceAndWait(ctx, rescue, sidecar.Name)
	}
	defer trial.Unlock()
	if trial.fails {
		return "", fmt.Errorf("left as it is, because another pod of the namespace could not pull %s", r.Replacer.Image)
	}
	outcome, err := r.replaceAndWait(ctx, rescue, sidecar.Name)
	trial.works, trial.fails = err == nil, errors.Is(err, errCannotPull)
	return outcome, err
}

func (r *Rescuer) replaceAndWait(ctx context.Context, rescue *Rescue, name string) (outcome string, err error) {
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return r.patchImage(ctx, rescue, name) }); err != nil {
		return "", err
	}
	timeout := rescue.Summary.TerminationGrace + pullTimeout
	err = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		pod, summary, err := r.reread(ctx, rescue)
		if err != nil {
			return false, err
		}
		sidecar := summary.Containers[slices.Index(policy.Names(summary.Containers), name)]
		if sidecar.Replacement == policy.ExitImageMissing {
			return false, fmt.Errorf("%w in %s; see whether %s can pull %s", errCannotPull, name, pod.Namespace, r.Replacer.Image)
		}
		outcome = fmt.Sprintf("stopped with exit code %d, by the exit image", sidecar.ExitCode)
		return sidecar.Ended() && (sidecar.Replacement != policy.ReplacePending || summary.Final), nil
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return "", fmt.Errorf("%s %w after %s", name, errStillRunning, timeout)
	}
	return outcome, err
}

// patchImage decides afresh. It does nothing if the controller has got there first.
func (r *Rescuer) patchImage(ctx context.Context, rescue *Rescue, name string) error {
	pod, summary, err := r.reread(ctx, rescue)
	if err != nil {
		return err
	}
	verdict := policy.Decide(summary, time.Now())
	if !verdict.WorkloadHasEnded() && verdict.Reason != policy.Finished {
		return fmt.Errorf("it is no longer stuck: %s", verdict)
	}
	i := slices.Index(policy.Names(verdict.ToEnd()), name)
	if i < 0 {
		return nil
	}
	around, err := r.surroundings(ctx, summary)
	if err != nil {
		return err
	}
	around.NoInitd = verdict.ToEnd()[i : i+1]
	if route := r.Plan(summary, around, time.Now()).Route; route.Way == policy.NoWay {
		return errors.New(route.String())
	}
	images := delivery.NewImages(r.Cluster.CoreV1(), r.Cluster.BatchV1())
	return images.Replace(ctx, summary, pod.ResourceVersion, verdict.ToEnd()[i], r.Replacer.Image)
}

func (r *Rescuer) surroundings(ctx context.Context, pod *policy.Pod) (around policy.Evidence, err error) {
	if name := pod.RestartingJob(); name != "" {
		around.Job, err = r.Cluster.ReadJob(ctx, pod.Namespace, name)
	}
	if err != nil {
		return around, fmt.Errorf("its Job cannot be read: %w", err)
	}
	return around, nil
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
