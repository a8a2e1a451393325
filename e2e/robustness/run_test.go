//go:build e2e

package robustness

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

const (
	concurrentJobs = 14
	// jobTimeout is when a Job counts as stuck. Kubernetes' own back-offs add up under these faults.
	jobTimeout = 6 * time.Minute
)

// run plays Jobs and records their pods.
type run struct {
	*testing.T
	namespaces map[pods.Mesh]string
	// giveUpOn, if set, ends the wait for a Job that has gone wrong.
	giveUpOn func(Observation) bool

	mu           sync.Mutex
	observations []Observation
	latest       map[string]sighting
}

// sighting is the latest version of a Job's first pod.
type sighting struct {
	Observation
	pod *corev1.Pod
}

func newRun(t *testing.T) *run {
	r := &run{T: t, namespaces: map[pods.Mesh]string{}, latest: map[string]sighting{}, giveUpOn: func(Observation) bool { return false }}
	for mesh, order := range map[pods.Mesh]cluster.Order{pods.Istio: cluster.MeshFirst, pods.Linkerd: cluster.MeshLast} {
		namespace, err := kube.Namespace(t.Context(), "robustness", cluster.Meshed(mesh, order))
		must(t, err)
		r.namespaces[mesh] = namespace
	}
	informer := coreinformers.NewFilteredPodInformer(kube, "", 0,
		nil, func(options *metav1.ListOptions) { options.LabelSelector = "job-name" })
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { r.record(object.(*corev1.Pod), false) },
		UpdateFunc: func(_, object any) { r.record(object.(*corev1.Pod), false) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			r.record(object.(*corev1.Pod), true)
		},
	})
	must(t, err)
	go informer.RunWithContext(t.Context())
	return r
}

func (r *run) record(pod *corev1.Pod, gone bool) {
	o := Observation{
		Job: pod.Labels["job-name"], UID: string(pod.UID), IP: pod.Status.PodIP, Phase: string(pod.Status.Phase),
		Deleting: pod.DeletionTimestamp != nil || gone, Gone: gone,
	}
	exit := func(state corev1.ContainerState) *int32 {
		if state.Terminated == nil {
			return nil
		}
		return new(state.Terminated.ExitCode)
	}
	for _, status := range pod.Status.ContainerStatuses {
		o.Containers = append(o.Containers,
			Container{Name: status.Name, Exit: exit(status.State), LastExit: exit(status.LastTerminationState)})
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if code := exit(status.State); code != nil && *code != 0 {
			o.Containers = append(o.Containers, Container{Name: status.Name, Exit: code})
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observations = append(r.observations, o)
	if first, seen := r.latest[o.Job]; !seen || first.UID == o.UID {
		r.latest[o.Job] = sighting{o, pod}
	}
}

func (r *run) history() []Observation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.observations)
}

func (r *run) play(jobs []job) {
	var group errgroup.Group
	group.SetLimit(concurrentJobs)
	for i, j := range jobs {
		group.Go(func() error { r.playOne(j); return nil })
		if (i+1)%100 == 0 {
			r.Logf("started %d Jobs", i+1)
		}
	}
	_ = group.Wait()
}

// playOne judges nothing. It leaves a Job that ran out of time in place, for the history to show.
func (r *run) playOne(j job) {
	ctx, cancel := context.WithTimeout(r.Context(), jobTimeout)
	defer cancel()
	namespace := r.namespaces[j.mesh]
	persist(ctx, func() error {
		_, err := kube.BatchV1().Jobs(namespace).Create(ctx, pods.Job(j.pod()), metav1.CreateOptions{})
		return err
	})

	if j.fault == deletePod || j.fault == restartSidecar {
		pod := r.await(ctx, j, func(s sighting) bool {
			return pods.Status(s.pod, "main").State.Running != nil && pods.Status(s.pod, j.mesh.Proxy()).State.Running != nil
		})
		if pod != nil {
			awaitWork(ctx, pod)
		}
		client := kube.CoreV1().Pods(namespace)
		switch {
		case pod == nil:
		case j.fault == deletePod:
			persist(ctx, func() error { return client.Delete(ctx, pod.Name, metav1.DeleteOptions{}) })
		default:
			persist(ctx, func() error {
				_, err := client.Patch(ctx, pod.Name, types.MergePatchType,
					[]byte(`{"metadata": {"annotations": {"release": "now"}}}`), metav1.PatchOptions{})
				return err
			})
			// This races with the workload's end: the proxy dies just before it, or just after.
			_ = cluster.KillContainer(pod, j.mesh.Proxy())
		}
	}

	if r.await(ctx, j, func(s sighting) bool { return r.giveUpOn(s.Observation) }) == nil {
		state, _ := cluster.Run(nil, "kubectl", "-n", namespace, "describe", "jobs,pods", "-l", "job-name="+j.Name)
		r.Logf("%s is stuck:\n%s", j.Name, state)
		return
	}
	persist(ctx, func() error {
		return kube.BatchV1().Jobs(namespace).Delete(ctx, j.Name,
			metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	})
}

// awaitWork returns once every workload container is past the hold, so that a fault meets it at work.
func awaitWork(ctx context.Context, pod *corev1.Pod) {
	client := kube.CoreV1().Pods(pod.Namespace)
	for _, c := range pod.Spec.Containers {
		if !(Container{Name: c.Name}).isWorkload() {
			continue
		}
		_ = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(context.Context) (bool, error) {
			log, _ := client.GetLogs(pod.Name, &corev1.PodLogOptions{Container: c.Name}).DoRaw(ctx)
			if bytes.Contains(log, []byte(pods.Working)) {
				return true, nil
			}
			current, err := client.Get(ctx, pod.Name, metav1.GetOptions{})
			return err == nil && pods.Status(current, c.Name).State.Terminated != nil, nil
		})
	}
}

// await returns the pod once it is over or meets condition, and nil if time runs out.
func (r *run) await(ctx context.Context, j job, condition func(sighting) bool) (pod *corev1.Pod) {
	_ = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if s, seen := r.latest[j.Name]; seen && (s.Over() || condition(s)) {
			pod = s.pod
		}
		return pod != nil, nil
	})
	return pod
}

// persist repeats a request until it has taken effect, since the API server comes and goes.
func persist(ctx context.Context, request func() error) {
	_ = wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(context.Context) (bool, error) {
		err := request()
		return err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err), nil
	})
}
