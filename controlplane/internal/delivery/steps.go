package delivery

import (
	"context"
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/names"
)

// Patcher carries out the steps of a plan that change a pod.
type Patcher struct{ Pods coreclient.PodsGetter }

// RefusedContainer is the API server's refusal of an ephemeral container.
type RefusedContainer struct{ error }

// Take makes one change, for steps that all have the same action. It fails with a conflict unless the pod is still
// the version on which the plan was made. So only one replica takes each step.
func (p Patcher) Take(ctx context.Context, planner policy.Planner, summary *policy.Pod, version string, steps []policy.Step) error {
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	pods := p.Pods.Pods(summary.Namespace)
	// A list, because the controlplane may not get.
	list, err := pods.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", summary.Name).String()})
	if err != nil {
		return err
	}
	if len(list.Items) != 1 || list.Items[0].ResourceVersion != version {
		return apierrors.NewConflict(corev1.Resource("pods"), summary.Name, errors.New("it has changed"))
	}
	pod := &list.Items[0]

	type image struct {
		Name  string `json:"name"`
		Image string `json:"image"`
	}
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Containers          []image                     `json:"containers,omitempty"`
			EphemeralContainers []corev1.EphemeralContainer `json:"ephemeralContainers,omitempty"`
		} `json:"spec"`
	}
	patch.Metadata = metav1.ObjectMeta{UID: pod.UID, ResourceVersion: version}
	var subresources []string
	if steps[0].Action == policy.Replace {
		patch.Metadata.Annotations = map[string]string{names.Replaced: policy.ReplacedRecord(pod, steps)}
		for _, step := range steps {
			patch.Spec.Containers = append(patch.Spec.Containers, image{step.Sidecar.Name, planner.ExitImage})
		}
	} else {
		subresources = []string{"ephemeralcontainers"}
		for _, step := range steps {
			patch.Spec.EphemeralContainers = append(patch.Spec.EphemeralContainers, planner.ContainerFor(pod, summary, step))
		}
	}
	body, _ := json.Marshal(patch) // cannot fail for this type
	options := metav1.PatchOptions{FieldManager: installation.Component}
	_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, body, options, subresources...)
	if subresources != nil && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) {
		return RefusedContainer{err}
	}
	return err
}
