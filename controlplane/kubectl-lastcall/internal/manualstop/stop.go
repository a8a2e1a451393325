// Package manualstop is what `kubectl lastcall stop` and `rescue` do to a pod.
package manualstop

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/internal/names"
)

const (
	// exitTimeout is how long, beyond the grace, an exit may take to show in the API.
	exitTimeout = 30 * time.Second
	// statusLag is how long a sidecar that has just exited may still show as running.
	statusLag = 10 * time.Second
)

// Refusal is an error that says why nothing was done.
type Refusal struct{ error }

func refuse(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// MayStop applies the safety rule, but not the annotations that only make the controller hold back.
func MayStop(pod policy.Pod, force bool) error {
	if len(pod.Sidecars()) == 0 {
		return fmt.Errorf("pod/%s has no sidecar that Lastcall can stop; unless it is native, name it in the annotation %s",
			pod.Name, names.Sidecars)
	}
	asked := *pod.Annotations
	asked.OptOut, asked.KeepOnFailure, asked.Linger = policy.NoOptOut, false, 0
	pod.Annotations, pod.Deleting, pod.Manager = &asked, false, nil
	verdict := policy.Decide(&pod, time.Now())
	if force || verdict.WorkloadHasEnded() || verdict.Reason == reason.Finished {
		return nil
	}
	return refuse("pod/%s may still need its sidecars (%s); use --force to stop them anyway", pod.Name, verdict)
}

// Stop ends a sidecar through its initd, and says how it ended.
func Stop(ctx context.Context, c *cluster.Cluster, pod *policy.Pod, sidecar policy.Container, why string) (string, error) {
	err := c.KillInitd(ctx, pod, sidecar, why)
	if err == nil {
		return awaitExit(ctx, c, pod, sidecar, pod.GraceFor(sidecar)+exitTimeout)
	}
	// The controller may have got there first. Its initd is then gone, and the API has yet to say so.
	if outcome, waitErr := awaitExit(ctx, c, pod, sidecar, statusLag); waitErr == nil {
		return outcome, nil
	}
	return "", err
}
