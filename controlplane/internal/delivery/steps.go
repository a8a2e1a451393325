package delivery

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/cache"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/kubeapi"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/names"
)

// stepTimeout covers both reading the pod and patching it.
const stepTimeout = 10 * time.Second

// Patcher carries out the steps of a plan that change a pod.
type Patcher struct{ Pods coreclient.PodsGetter }

// RefusedContainer is the API server's refusal of an ephemeral container.
type RefusedContainer struct{ error }

// Take makes one change, for steps that all have the same action. It fails with a conflict unless the pod is still
// the version on which the plan was made. So only one replica takes each step.
func (p Patcher) Take(ctx context.Context, planner policy.Planner, summary *policy.Pod, version string, steps []policy.Step) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	pods := p.Pods.Pods(summary.Namespace)
	// The controlplane's role may list pods, but not get one.
	list, err := pods.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", summary.Name).String()})
	if err != nil {
		return err
	}
	if len(list.Items) != 1 || list.Items[0].ResourceVersion != version {
		return apierrors.NewConflict(corev1.Resource("pods"), summary.Name, errors.New("it has changed"))
	}
	pod := &list.Items[0]

	patch := kubeapi.PodPatch{Metadata: metav1.ObjectMeta{UID: pod.UID, ResourceVersion: version}}
	if steps[0].Action == policy.Replace {
		patch.Metadata.Annotations = map[string]string{names.Replaced: policy.ReplacedRecord(pod, steps)}
		for _, step := range steps {
			patch.Spec.Containers = append(patch.Spec.Containers, corev1.Container{Name: step.Sidecar.Name, Image: planner.ExitImage})
		}
		return patch.Send(ctx, pods, pod.Name)
	}
	for _, step := range steps {
		patch.Spec.EphemeralContainers = append(patch.Spec.EphemeralContainers, planner.ContainerFor(pod, summary, step))
	}
	err = patch.Send(ctx, pods, pod.Name, "ephemeralcontainers")
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return RefusedContainer{err}
	}
	return err
}

const (
	// PodsPerSecond is how many pods get an ephemeral container each second.
	PodsPerSecond = 50
	// A kubelet refuses pulls beyond five a second, and a refused pull of the exit image fails a pod. A sidecar that
	// always pulls costs two, and there are usually two replicas.
	pullsPerSecondOnANode = 1
)

// Pacer spreads a backlog over time. A replacement never waits, because its rehearsal would grow old.
type Pacer struct {
	mu    sync.Mutex
	all   *rate.Limiter
	nodes *cache.Expiring
}

// NewPacer returns a pacer for one replica, or for one run of `rescue`.
func NewPacer() *Pacer {
	return &Pacer{all: rate.NewLimiter(PodsPerSecond, 1), nodes: cache.NewExpiring()}
}

// Reserve returns how long the steps must wait for their turn.
func (p *Pacer) Reserve(pod *policy.Pod, steps []policy.Step) (delay time.Duration) {
	if steps[0].Action == policy.Replace {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delay = p.all.Reserve().Delay()
	for _, step := range steps {
		if step.Action != policy.Rehearse || !step.Sidecar.Sidecar.AlwaysPulls {
			continue
		}
		node, known := p.nodes.Get(pod.Node())
		if !known {
			node = rate.NewLimiter(pullsPerSecondOnANode, 1)
		}
		delay = max(delay, node.(*rate.Limiter).Reserve().Delay())
		p.nodes.Set(pod.Node(), node, delay+time.Minute)
	}
	return delay
}
