package manualstop

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/lastcall/lastcall/controlplane/internal/kubeapi"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/names"
)

// PhaseRisk is what a person takes on by writing a pod's phase.
const PhaseRisk = "--set-phase frees a pod's room and address before its sidecars have stopped, " +
	"so the next pod on a full node may be rejected"

// quietTime lets the kubelet finish a status of its own, with which it would write the old phase back.
const quietTime = 3 * time.Second

// HasDeviceClaims reports whether to write the pod's phase would hand its devices on too early.
func HasDeviceClaims(pod *corev1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil
}

// setPhase ends a pod that no route can. The kubelet then stops every sidecar at once.
func (r *Rescuer) setPhase(ctx context.Context, rescue *Rescue, say func(string)) error {
	phase := corev1.PodSucceeded
	if rescue.Summary.WorkHasFailed() {
		phase = corev1.PodFailed
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return r.writePhase(ctx, rescue, phase) })
	if err == nil {
		say("its phase is now " + string(phase))
	}
	return err
}

// writePhase fails with a conflict unless the pod stays as it is for quietTime.
func (r *Rescuer) writePhase(ctx context.Context, rescue *Rescue, phase corev1.PodPhase) error {
	pod, summary, err := r.reread(ctx, rescue)
	if err != nil {
		return err
	}
	if verdict := policy.Decide(summary, time.Now()); !verdict.WorkloadHasEnded() {
		return fmt.Errorf("it is no longer stuck: %s", verdict)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(quietTime):
	}

	patch := kubeapi.PodPatch{
		Metadata: metav1.ObjectMeta{UID: pod.UID, ResourceVersion: pod.ResourceVersion}, Status: corev1.PodStatus{Phase: phase},
	}
	// The kubelet takes no notice of a change to the status alone.
	patch.Metadata.Annotations = map[string]string{names.Stop: "phase " + string(phase)}
	return patch.Send(ctx, r.Cluster.CoreV1().Pods(pod.Namespace), pod.Name, "status")
}
