package delivery

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

// limitLifetime spares the API server a request for each pod of a large Job.
const limitLifetime = 5 * time.Second

// Images gives sidecars the exit image.
type Images struct {
	pods   coreclient.PodsGetter
	jobs   batchclient.JobsGetter
	limits *cache.Expiring
}

// NewImages takes a client of pods that nothing else waits for, since a backlog keeps it busy.
func NewImages(pods coreclient.PodsGetter, jobs batchclient.JobsGetter) *Images {
	return &Images{pods: pods, jobs: jobs, limits: cache.NewExpiring()}
}

// Replace fails with a conflict unless the pod is still that very version, on which the decision was made.
func (i *Images) Replace(ctx context.Context, pod *policy.Pod, resourceVersion string, sidecar policy.Container, image string) error {
	type container struct {
		Name  string `json:"name"`
		Image string `json:"image"`
	}
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Containers []container `json:"containers"`
		} `json:"spec"`
	}
	patch.Metadata = metav1.ObjectMeta{
		UID: pod.UID, ResourceVersion: resourceVersion, Annotations: map[string]string{names.Replaced: pod.ReplacedRecord(sidecar)},
	}
	patch.Spec.Containers = []container{{sidecar.Name, image}}
	body, _ := json.Marshal(patch) // cannot fail for this type
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	options := metav1.PatchOptions{FieldManager: installation.Component}
	_, err := i.pods.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, options)
	return err
}

// BackoffLimit reads a Job's. Jobs are not watched, because few of them matter, and only for a moment.
func (i *Images) BackoffLimit(ctx context.Context, namespace, name string) (int32, error) {
	key := corev1.ObjectReference{Namespace: namespace, Name: name}
	if limit, cached := i.limits.Get(key); cached {
		return limit.(int32), nil
	}
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	job, err := i.jobs.Jobs(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return 0, err
	}
	limit := *job.Spec.BackoffLimit // the API server fills it in
	i.limits.Set(key, limit, limitLifetime)
	return limit, nil
}
