package manualstop

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
)

// addContainer adds an ephemeral container that runs `initd rescue` beside the sidecar. It returns a
// function that tells from the pod whether that container has failed.
func (r *Rescuer) addContainer(
	ctx context.Context, pod *corev1.Pod, grace time.Duration, sidecar policy.Container,
) (func(*corev1.Pod) error, error) {
	_, containerID, _ := strings.Cut(policy.StatusOf(pod.Status.ContainerStatuses, sidecar.Name).ContainerID, "://")
	config := launch.Rescue{ContainerID: containerID, Grace: grace}
	if !pod.Spec.HostNetwork { // there, the URL could be another pod's
		config.QuitURL = strings.ReplaceAll(sidecar.Sidecar.Profile.QuitURL, "$", "$$")
	}
	rescuer := corev1.EphemeralContainer{
		TargetContainerName: sidecar.Name,
		EphemeralContainerCommon: corev1.EphemeralContainerCommon{
			Name:            "lastcall-rescue-" + rand.String(5),
			Image:           r.Image,
			ImagePullPolicy: corev1.PullIfNotPresent,
			Command:         append([]string{installation.InitdInImage}, config.Args()...),
			SecurityContext: r.securityContext(pod, sidecar.Name),
		},
	}
	if !r.Force {
		// A variable, because an older image would refuse a flag that it does not know.
		rescuer.Env = []corev1.EnvVar{{Name: launch.RescueNoKillVariable, Value: "true"}}
	}
	var patch struct {
		Metadata struct {
			UID types.UID `json:"uid"` // the patch fails if the name has a new owner
		} `json:"metadata"`
		Spec struct {
			EphemeralContainers []corev1.EphemeralContainer `json:"ephemeralContainers"`
		} `json:"spec"`
	}
	patch.Metadata.UID, patch.Spec.EphemeralContainers = pod.UID, []corev1.EphemeralContainer{rescuer}
	body, _ := json.Marshal(patch) // cannot fail for this type
	pods := r.Cluster.CoreV1().Pods(pod.Namespace)
	if _, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "ephemeralcontainers"); err != nil {
		return nil, err
	}

	return func(current *corev1.Pod) error {
		state := policy.StatusOf(current.Status.EphemeralContainerStatuses, rescuer.Name).State
		switch {
		case state.Waiting != nil && (strings.Contains(state.Waiting.Reason, "Err") || state.Waiting.Reason == "ImagePullBackOff"):
			return fmt.Errorf("the ephemeral container cannot start: %s: %s", state.Waiting.Reason, state.Waiting.Message)
		case state.Terminated != nil && state.Terminated.ExitCode == 1:
			said, _ := pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: rescuer.Name, TailLines: new(int64(1))}).DoRaw(ctx)
			return fmt.Errorf("cannot stop %s: %s", sidecar.Name, cmp.Or(string(said), "see the log of "+rescuer.Name))
		}
		return nil
	}, nil
}

// securityContext becomes the sidecar's user, who may signal it with no capability at all.
func (r *Rescuer) securityContext(pod *corev1.Pod, sidecar string) *corev1.SecurityContext {
	spec := specOf(pod, sidecar)
	own := cmp.Or(spec.SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	user := cmp.Or(own.RunAsUser, shared.RunAsUser)
	if reported := policy.StatusOf(pod.Status.ContainerStatuses, sidecar).User; user == nil && reported != nil && reported.Linux != nil {
		user = &reported.Linux.UID
	}
	if user == nil && r.UID >= 0 {
		user = &r.UID
	}

	security := installation.Restricted(pod, spec)
	// If only its image knows the user, root with CAP_KILL will do, where the pod allows root.
	if nonRoot := cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot); user == nil && (nonRoot == nil || !*nonRoot) {
		user = new(int64(0))
		security.Capabilities.Add = []corev1.Capability{"KILL"}
	}
	security.RunAsUser, security.RunAsNonRoot = user, new(user == nil || *user != 0)
	return security
}

func specOf(pod *corev1.Pod, name string) corev1.Container {
	return pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name })]
}
