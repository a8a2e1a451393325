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

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

const (
	concurrentJobs = 14
	// jobTimeout is when a Job counts as stuck. Kubernetes' own back-offs add up under these faults.
	jobTimeout = 6 * time.Minute
	// probeTimeout covers the startup probe of a native sidecar. docs/methods.md says when a pod must wait that out.
	probeTimeout = 12 * time.Minute
)

// run creates Jobs, gives each its fault, and waits for it. It judges nothing.
type run struct {
	*testing.T
	*recorder
	namespaces map[pods.Mesh]string
	// giveUpOn, if set, ends the wait for a Job that has gone wrong.
	giveUpOn func(Observation) bool

	// The Jobs of the first release report to atWork, and are released when upgrading is closed.
	atWork    sync.WaitGroup
	upgrading chan struct{}

	// late are the Jobs with native sidecars that ran out of time.
	lateMu sync.Mutex
	late   []job
}

func newRun(t *testing.T) *run {
	r := &run{T: t, recorder: newRecorder(t), namespaces: map[pods.Mesh]string{}, upgrading: make(chan struct{})}
	for mesh, order := range map[pods.Mesh]cluster.Order{pods.Istio: cluster.MeshFirst, pods.Linkerd: cluster.MeshLast} {
		namespace, err := kube.Namespace(t.Context(), "robustness", cluster.Meshed(mesh, order))
		must(t, err)
		_, err = cluster.Run(nil, "kubectl", "annotate", "namespace", namespace, names.Sidecars+"="+namespaceSidecars)
		must(t, err)
		r.namespaces[mesh] = namespace
	}
	return r
}

func (r *run) runAll(jobs []job) {
	var group errgroup.Group
	group.SetLimit(concurrentJobs)
	for i, j := range jobs {
		group.Go(func() error {
			var twin sync.WaitGroup
			if j.HasTwin {
				twin.Go(func() { r.runOne(j.twin()) })
			}
			r.runOne(j)
			twin.Wait()
			return nil
		})
		if (i+1)%100 == 0 {
			r.Logf("started %d Jobs", i+1)
		}
	}
	_ = group.Wait()
}

// runOne leaves a Job that ran out of time in place, for the history to show.
func (r *run) runOne(j job) {
	ctx, cancel := context.WithTimeout(r.Context(), jobTimeout)
	defer cancel()
	namespace := r.namespaces[j.mesh]
	jobs := kube.BatchV1().Jobs(namespace)
	persist(ctx, func() error {
		_, err := jobs.Create(ctx, pods.Job(j.pod()), metav1.CreateOptions{})
		return err
	})

	first, _ := r.await(ctx, j, func(podVersion) bool { return true })
	if j.fromRelease {
		r.awaitUpgrade(ctx, j)
	}
	if first.Unmanaged && !j.isTwin && (j.Fault == CrashSidecar || j.Fault == KillSandbox && j.OnFailure) {
		release(ctx, first.pod) // nothing would restart its proxy, so its work would never be done
	} else {
		r.injectFault(ctx, j)
	}
	r.await(ctx, j, func(v podVersion) bool { return r.giveUpOn != nil && r.giveUpOn(v.Observation) })
	if ctx.Err() != nil {
		r.ranOutOfTime(j)
		return
	}

	if j.Fault.deletes() {
		patch(ctx, first.pod, types.StrategicMergePatchType, `{"metadata": {"$deleteFromPrimitiveList/finalizers": ["e2e.test/keep"]}}`)
	} else if j.HasTwin {
		r.recordLogs(ctx, j.Name)
	}
	persist(ctx, func() error {
		return jobs.Delete(ctx, j.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	})
}

// ranOutOfTime gives a second chance only to a pod with native sidecars. It has no initd,
// so the extra time can hide no fault of the controlplane's.
func (r *run) ranOutOfTime(j job) {
	state, _ := cluster.Run(nil, "kubectl", "-n", r.namespaces[j.mesh], "describe", "jobs,pods", "-l", "job-name="+j.Name)
	r.Log(state)
	switch version, _ := r.latestOf(j.Name); {
	case j.isTwin: // it shows nothing, then
	case len(version.with(NativeSidecar)) > 0:
		r.lateMu.Lock()
		defer r.lateMu.Unlock()
		r.late = append(r.late, j)
	default:
		r.Errorf("%s did not end within %s", j.Name, jobTimeout)
	}
}

// awaitLate is for when the faults are over, since each new kubelet starts a probe's count again.
func (r *run) awaitLate() {
	ctx, cancel := context.WithTimeout(r.Context(), probeTimeout)
	defer cancel()
	for _, j := range r.late {
		r.await(ctx, j, func(podVersion) bool { return false })
	}
}

func (r *run) awaitUpgrade(ctx context.Context, j job) {
	pod := r.awaitWork(ctx, j)
	r.atWork.Done()
	<-r.upgrading
	if pod != nil {
		release(ctx, pod)
	}
}

// await returns the Job's pod once it meets condition. It reports false if the pod comes to its end first,
// a guard refuses it, or time runs out.
func (r *run) await(ctx context.Context, j job, condition func(podVersion) bool) (last podVersion, met bool) {
	_ = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		version, seen := r.latestOf(j.Name)
		if !seen {
			return false, nil
		}
		ended := version.Over() || j.mayBeLeft(version.Observation, r.refusals()) ||
			j.isTwin && j.nothingMoreToSee(version.Observation)
		last, met = version, !ended && condition(version)
		return ended || met, nil
	})
	return last, met
}

// nothingMoreToSee is for a pod that nothing will end: its workload has ended, or a sidecar is down, for good.
func (j job) nothingMoreToSee(o Observation) bool {
	ended := func(c Container) bool { return c.Exit != nil && (!j.OnFailure || c.Exit.Code == 0) }
	canRun := func(c Container) bool { return !ended(c) }
	return !slices.ContainsFunc(o.with(Workload), canRun) || !o.Deleting && slices.ContainsFunc(o.with(Sidecar), ended)
}

// awaitWork returns the pod once every workload container is past the hold, or nil.
func (r *run) awaitWork(ctx context.Context, j job) *corev1.Pod {
	version, started := r.await(ctx, j, func(v podVersion) bool { return runs(v.pod, "main") && runs(v.pod, j.mesh.Proxy()) })
	if !started {
		return nil
	}
	client := kube.CoreV1().Pods(version.pod.Namespace)
	for _, c := range version.with(Workload) {
		version, started = r.await(ctx, j, func(v podVersion) bool {
			log, _ := client.GetLogs(v.pod.Name, &corev1.PodLogOptions{Container: c.Name}).DoRaw(ctx)
			return bytes.Contains(log, []byte(pods.Working)) || pods.Status(v.pod, c.Name).State.Terminated != nil
		})
		if !started {
			return nil
		}
	}
	return version.pod
}

func runs(pod *corev1.Pod, container string) bool {
	return pods.Status(pod, container).State.Running != nil
}

func release(ctx context.Context, pod *corev1.Pod) {
	patch(ctx, pod, types.MergePatchType, `{"metadata": {"annotations": {"release": "now"}}}`)
}

func patch(ctx context.Context, pod *corev1.Pod, kind types.PatchType, body string) {
	persist(ctx, func() error {
		_, err := kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, kind, []byte(body), metav1.PatchOptions{})
		return err
	})
}

// persist repeats a request until it has taken effect, since the API server comes and goes.
func persist(ctx context.Context, request func() error) {
	_ = wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(context.Context) (bool, error) {
		err := request()
		return err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err), nil
	})
}
