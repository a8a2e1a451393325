// Package kubeapi has the requests that the controlplane and the plugin both make: paged lists, and patches of a pod.
package kubeapi

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/pager"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
)

// CanFinish is the field selector for the pods that concern us. Long-running pods then cost nothing.
const CanFinish = "spec.restartPolicy!=Always,status.phase!=Succeeded,status.phase!=Failed"

const (
	// pageSize bounds how many whole objects are in memory at once.
	pageSize     = 100
	patchTimeout = 10 * time.Second
)

type list interface {
	runtime.Object
	metav1.ListInterface
}

// Each visits the items of a list a page at a time, and returns the list's resource version.
func Each[Item runtime.Object, List list](
	ctx context.Context, getPage func(context.Context, metav1.ListOptions) (List, error), options metav1.ListOptions, visit func(Item),
) (string, error) {
	var version string
	pages := pager.ListPager{PageSize: pageSize, PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := getPage(ctx, options)
		if err == nil {
			version = page.GetResourceVersion()
		}
		return page, err
	}}
	if err := pages.EachListItem(ctx, options, func(item runtime.Object) error { visit(item.(Item)); return nil }); err != nil {
		return "", err
	}
	return version, nil
}

// EachPod is Each for the pods that can finish.
func EachPod(ctx context.Context, pods coreclient.PodInterface, labels string, visit func(*corev1.Pod)) (string, error) {
	return Each(ctx, pods.List, metav1.ListOptions{FieldSelector: CanFinish, LabelSelector: labels}, visit)
}

// PodPatch changes only the fields that are set. It is no corev1.Pod, because that would write "containers": null.
type PodPatch struct {
	// Metadata must have the pod's UID, so that the patch fails if another pod has taken the name.
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     SpecPatch         `json:"spec,omitzero"`
	Status   corev1.PodStatus  `json:"status,omitzero"`
}

// SpecPatch has the containers to change or add, by name.
type SpecPatch struct {
	Containers          []corev1.Container          `json:"containers,omitempty"`
	EphemeralContainers []corev1.EphemeralContainer `json:"ephemeralContainers,omitempty"`
}

// Send patches the pod, or one of its subresources.
func (p PodPatch) Send(ctx context.Context, pods coreclient.PodInterface, name string, subresource ...string) error {
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	body, _ := json.Marshal(p) // cannot fail for this type
	options := metav1.PatchOptions{FieldManager: installation.Component}
	_, err := pods.Patch(ctx, name, types.StrategicMergePatchType, body, options, subresource...)
	return err
}
